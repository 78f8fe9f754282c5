"""`Loader`, its workers, and the way of a batch from a worker to its device."""
