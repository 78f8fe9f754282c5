"""A listing of a source's files, and what it means: the samples, and their labels and splits.

No sample is read here. All is decided from paths, label tables, class lists and the options.

| Module    | Job                                                                |
|-----------|--------------------------------------------------------------------|
| `listing` | the input: the files that a scan found                             |
| `wanted`  | the output: `lay_out` returns the samples that a pack should hold  |
| `arrange` | the stages between the two, from top to bottom                     |
| `samples` | `SampleLayout`, which each stage takes and returns                 |
| `globs`   | `--include` and `--exclude`                                        |
| `folders` | samples, splits and classes from the names of files and folders    |
| `tables`  | labels, splits and metadata from the tables of `--labels`          |
| `boxes`   | labels and splits from the annotations of `--boxes`                |
| `classes` | the ids of classes, and the lists of `--classes`                   |
| `splits`  | the names of splits, and `--split`                                 |
| `plausibility` | warnings that the result is not what the user meant           |
"""
