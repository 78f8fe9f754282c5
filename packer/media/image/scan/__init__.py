"""Kernels that work on the *scan* of a sequential JPEG: its Huffman-coded pixels.

The scan is a series of units, each unit a few *blocks* of 8x8 samples, and each block 64
coefficients. The first of those is its *DC* value, coded as the difference from the block before it
in the same channel. The others are its *AC* values. So to start reading at a unit, one must know
its position in bits, and each channel's last DC value. These numbers are an *entry point*.

- `bits` reads and writes bits, and removes and restores the escaping of 0xFF.
- `tables` turns the header's Huffman tables into lookups.
- `walk` steps over units without decoding them, and notes entry points.
- `splice` joins the units under a crop into a small JPEG.

Both the file and its entry points are untrusted, and compiled code checks no index by itself. So
every position that comes from either is checked before it is used. A kernel that meets anything
unusual gives up, and its caller decodes the whole file instead.
"""
