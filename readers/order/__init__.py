"""The order in which samples are read. Everything in this folder is arithmetic on its arguments.

A *sample* is only a number here: its place in the stored dataset, from 0. An *epoch* is a sequence
of samples, chosen by the seed and the epoch's number. A *position* is a place in that sequence.

- `shuffle` makes an epoch that has every sample once.
- `weighted` makes an epoch that has some samples more often than others.
- `shares` divides an epoch among ranks, and cuts each rank's part into batches.
- `grouping` decides which samples share a batch, by their length or their class.
- `buckets` takes the place of `shares` where each batch must come from one bucket.

Loader states hold a position, not samples. So these orders are frozen: a change to any of them
needs a new version of the loader state.
"""
