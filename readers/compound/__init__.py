"""Fused transforms that give a sample several tensors. They are made of the parts of `images`.

- `views` makes several views of an image from one decode.
- `joint` gives an image and its masks one geometry, for `map=fuse(...)`.
"""
