"""WebDataset tars that other tools wrote: find them, read their samples, and adopt them."""
