"""Keeps ranks and workers in agreement on the snapshot and the epoch, and saves their position."""
