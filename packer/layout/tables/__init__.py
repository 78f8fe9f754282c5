"""Label tables as people save them, which give samples their labels, splits and metadata.

A table passes through these in turn:

| Module      | Job                                                                  |
|-------------|----------------------------------------------------------------------|
| `documents` | reads a file; class lists are read this way too                      |
| `read`      | splits it into rows and cells                                        |
| `matching`  | joins tables that share ids, and finds each row's sample             |
| `columns`   | finds the header, and the columns of file, label and split           |
| `labels`    | decides the label type, and parses the labels                        |
| `apply`     | runs the steps from `read` on, and returns the new layout            |

`corrections` uses the same steps for `--corrections`, and `paths` for `packer preview --paths`.
"""
