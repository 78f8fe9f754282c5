"""A `Loader`'s `bucket_by` and `max_batch_length`. `readers.order.buckets` has the arithmetic.

- `aspect` is `aspect_buckets`: the shapes, and where each image is cropped.
- `keys` reads from the index what decides each sample's bucket.
- `request` checks the arguments, and makes the `SampleBuckets` of a selection.
- `cropping` delivers images in the shape of their bucket.
"""
