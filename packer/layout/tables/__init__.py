"""Label tables as people save them, which give samples their labels, splits and metadata.

A table passes through these in turn:

| Module      | Job                                                           |
|-------------|---------------------------------------------------------------|
| `documents` | reads a file as text; class lists are read this way too       |
| `read`      | splits the text into rows and cells                           |
| `columns`   | finds the header, and the columns of file, label and split    |
| `rows`      | finds each row's sample, with the help of `matcher`           |
| `labels`    | decides the label type, and parses the labels                 |
| `entries`   | gathers what the rows of all tables say about each sample     |
| `apply`     | runs the steps from `read` on, and returns the new layout     |
"""
