"""`Loader`, its workers, and the way of a batch from a worker to its device.

- `loader` is `Loader` itself, and `arguments` checks what it is given.
- `buckets` sorts samples into buckets, and crops images to them.
- `pool` and `worker` are the two ends of the worker processes. `handoff` carries batches between.
- `device` pins batches and moves them to the GPU, and `timing` measures the wait for them.
"""
