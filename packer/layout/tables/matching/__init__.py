"""Finds the sample that each row of a table is about.

`matcher` looks a cell up among the source's paths, and `rows` does that for a whole table. A table
that has ids in place of paths is first merged into the one that explains them, by `joins`.
`steps` runs them in turn. `sample_paths` holds the paths for the matcher, in the sorted hashes of
`index`.
"""
