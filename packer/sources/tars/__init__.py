"""WebDataset tars that other tools wrote: finding them, and reading their samples.

A WebDataset tar stores each sample as neighbouring files whose names differ only in the extension,
such as `0001.jpg` and `0001.cls`. Three features share this code: `packer build` converts such tars
(`source`), `packer index` adopts them (`packer.builder.adoption`), and `readers` streams them
without an index (`stream`).

    locate        turns patterns and folders into a list of tars, and names their splits
    compression   recognises and undoes gzip, bzip2 and xz
    parse         reads the members of one tar
    samples       groups those members into samples, and counts what they have
    schema        decides the fields and the labels from those counts
"""
