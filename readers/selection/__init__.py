"""Chooses the samples that a dataset reads, from the indexes alone."""
