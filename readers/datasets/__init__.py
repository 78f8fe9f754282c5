"""The public dataset classes, which join a `Selection` to the options of its samples.

    SnapshotDataset          has a snapshot, classes and `refresh`
      SinglePackDataset      opens one pack, and has `subset`
        MapDataset           is read by index
        PackDataset          is also a StreamingDataset; `open_dataset` returns one
      StreamingDataset       is iterated, and split across ranks and workers
        Mix                  `mix` returns one

`TarStream` stands apart, since tars without an index have no snapshot and no selection.
"""
