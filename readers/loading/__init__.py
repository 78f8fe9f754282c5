"""`Loader`, its workers, and the way of a batch to its device."""
