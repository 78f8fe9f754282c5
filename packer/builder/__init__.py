"""Builds a pack from a source."""
