"""Transforms for samples that have more than one picture, or a picture and its annotations.

They are made of the parts of `readers.images`.

- `clips` chooses the frames of a video, and gives them one geometry.
- `views` makes several views of an image from one decode.
- `joint` gives an image, its masks and its boxes one geometry, for `map=fuse(...)`.
- `detection` makes the target dict of an image with boxes.
- `image_only` notices a `transform` that would leave masks or boxes behind.
- `entries` changes a sample, whether that is a dict or a tuple.
"""
