FORMATS = ["wds", "lmdb", "hdf5"]
