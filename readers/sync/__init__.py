"""Keeps ranks and workers in agreement, and saves their position."""
