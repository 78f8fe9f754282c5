"""Finds the sample that each row of a table is about.

`matcher` looks a cell up among the source's paths, and `rows` does that for a whole table. A table
that has ids in place of paths is first merged into the one that explains them, by `joins`.
`steps` runs them in turn. The matcher keeps the paths in `sample_paths`, which finds them through
the sorted hashes in `index`.
"""
