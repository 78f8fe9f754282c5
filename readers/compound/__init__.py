"""Fused transforms that give a sample several pictures. They are made of the parts of `images`.

- `clips` chooses the frames of a video, and gives them one geometry.
- `views` makes several views of an image from one decode.
- `joint` gives an image and its masks one geometry, for `map=fuse(...)`.
"""
