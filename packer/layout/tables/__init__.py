"""Label tables, as people save them: `read` splits cells, `columns` finds their roles,
`match` finds each row's file, `labels` reads the labels, and `apply` changes the layout.
"""
