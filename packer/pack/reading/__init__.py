"""Reads samples from a pack's shards, and checks every byte."""
