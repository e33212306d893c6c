"""A user's own data, from files or DataFrames, as tensors.

Each of these imports only from those below it:

- `graphs`: joins the tables, and builds a graph or a collection.
- `formats`: files of graphs, molecules and texts, as tables.
- `edges`: which columns are an edge's ends, and which rows are links.
- `encoders`: columns, texts and molecules as features.
- `options`: what the user may say of the columns.
- `columns`: what a column's name and cells mean: numbers, ids, targets, a split.
- `tables`: CSV, Parquet, XLSX and DataFrames as a `Table`.
"""
