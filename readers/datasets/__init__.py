"""The public dataset classes."""
