"""Makes batches: reads, decodes and collates samples."""
