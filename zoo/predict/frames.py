"""A prediction's table as a DataFrame, whose ids and classes have the types that the user's had."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from datamodules import GraphDataModule
from datamodules.files.tables import index_of, typed
from zoo.predict.inputs import fitted_files
from zoo.predict.options import PredictOptions
from zoo.predict.predicting import Predictor
from zoo.records.tables import Column
from zoo.runs.config import RunConfig


def predict_frame(
    configs: Sequence[RunConfig], name: str, options: PredictOptions
) -> pd.DataFrame | None:
    """Return one of `options.TABLES`; on other ranks than the first, None."""
    predictor = Predictor(configs, [name], options)
    with predictor.reading():
        if not predictor.run():
            return None
        columns = predictor.table(name)
    frame = pd.DataFrame({column.name: _series(column, predictor) for column in columns})
    # Where the ids only count the rows, it is the index that joins them back.
    counted = "id" in frame and predictor.data.graph.encoding.get("id_column") is None
    for index in map(index_of, _main_table(predictor.data) if counted else ()):
        if name != "patterns" and index is not None and len(index) == len(frame):
            frame.index = index
    return frame


def _main_table(data: GraphDataModule) -> list[Any]:
    """The input that holds the ids, if it is a table."""
    return [data.tables[name] for name in ("nodes", "path", "edges") if name in data.tables][:1]


def _series(column: Column, predictor: Predictor) -> pd.Series:
    cells = pd.Series(column.values)
    if column.texts is not None:
        cells = _typed(column.name, column.texts, predictor).take(column.values.clip(0))
        cells = cells.reset_index(drop=True)
    if column.values.dtype.kind != "f" and (gaps := column.values < 0).any():
        return (cells.convert_dtypes() if cells.dtype.kind in "iub" else cells).mask(gaps)
    return cells


def _typed(column: str, texts: Sequence[str], predictor: Predictor) -> pd.Series:
    """Return the `texts` of an output column in the type of the input column that they are from."""
    spec, encoding = predictor.model.spec, predictor.data.graph.encoding
    if column == "prediction":  # new data need not have labels
        return typed(texts, fitted_files(predictor.configs[0]), spec["targets"][0])
    if column.partition("_")[0] not in ("id", "source", "target", "node"):
        return pd.Series(texts, dtype="str")
    if column == "id" and spec["level"] == "graph" and "graph_column" in encoding:
        ids = encoding["graph_column"]
    elif (ids := encoding.get("id_column")) is None:
        ids = encoding.get("ends", [None])[0]
    return typed(texts, _main_table(predictor.data), ids)
