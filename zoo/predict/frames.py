"""A prediction's table as a DataFrame, whose ids and classes have the types that the user's had."""

from collections.abc import Sequence

import pandas as pd

from datamodules.files.tables import typed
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
    return frame


def _series(column: Column, predictor: Predictor) -> pd.Series:
    if column.values.dtype.kind == "f":
        return pd.Series(column.values)
    if column.texts is None:
        cells = pd.Series(column.values)
    else:
        names = _names(column.name, column.texts, predictor)
        cells = names.take(column.values.clip(0)).reset_index(drop=True)
    if (gaps := column.values < 0).any():
        return cells.convert_dtypes(convert_string=False).mask(gaps)
    return cells


def _names(column: str, texts: Sequence[str], predictor: Predictor) -> pd.Series:
    """Return the `texts` of an output column in the type of the input column that they are from."""
    spec, encoding = predictor.model.spec, predictor.data.graph.encoding
    tables = list(getattr(predictor.data, "tables", {}).values())
    if column == "prediction":  # new data need not have labels
        return typed(texts, [*fitted_files(predictor.configs[0]), *tables], spec["targets"][0])
    if column == "id" and spec["level"] == "graph" and "graph_column" in encoding:
        return typed(texts, tables, encoding["graph_column"])
    if column.partition("_")[0] in ("id", "source", "target", "node"):
        ids = encoding.get("id_column")
        return typed(texts, tables, encoding.get("ends", [None])[0] if ids is None else ids)
    return pd.Series(texts, dtype="str")
