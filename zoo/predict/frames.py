"""Predict from Python: take a bare table or graph, and give a DataFrame in the user's own types."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_list_like
from torch_geometric.data import Data

from datamodules import GraphDataModule, GraphFiles, Spec
from datamodules.errors import require
from datamodules.files.formats import networks
from datamodules.files.tables import index_of, opening, typed
from zoo.core.method import Method
from zoo.predict import outputs
from zoo.predict.explaining.picture import Explanation
from zoo.predict.options import PredictOptions, fitted_files, fitted_options
from zoo.predict.predicting import Predictor
from zoo.records.tables import Column
from zoo.runs.building import Built
from zoo.runs.config import Checkpoint, RunConfig
from zoo.runs.settings import Settings


def is_bare(data: Any) -> bool:
    """Whether it is a table, a file or a networkx graph, which does not say what reads it."""
    return isinstance(data, str | os.PathLike | pd.DataFrame | pd.Series | networks.NetworkX)


def in_place_of_main_table(data: Any, checkpoint: Checkpoint) -> Settings:
    """Return the settings under which bare `data` replaces the fit's main input."""
    fitted = fitted_options(checkpoint)
    if "path" in fitted and "nodes" not in fitted:  # molecules or documents
        return [("data.path", data)]
    if _is_whole_graph(data):
        name = "path"
    elif _is_whole_graph(fitted.get("path")):
        name = "nodes"
    else:
        name = next(filter(fitted.get, ("nodes", "path", "edges")), "nodes")
    source: Settings = [] if "nodes" in fitted else [("data", GraphFiles)]
    return [*source, (f"data.{name}", data)]


def _is_whole_graph(data: Any) -> bool:
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        return path.is_dir() or opening.suffix(path) in networks.FORMATS
    return isinstance(data, networks.NetworkX)


def predict_frame(
    configs: Sequence[RunConfig],
    name: str,
    options: PredictOptions,
    first: Built | None = None,
    new: GraphFiles | None = None,
) -> pd.DataFrame | None:
    """Return the table of that name; on other ranks than the first, None."""
    predictor = Predictor(configs, [name], options, first, new)
    if not predictor.run():
        return None
    frame = pd.DataFrame({one.name: _series(one, predictor) for one in predictor.table(name)})
    if name == "explain":
        frame = Explanation(frame)
        frame.panels = predictor.explained.panels
    # With a row for each of the user's, it gets their index, so that a column can be assigned.
    index = _index(predictor) if name in ("output", "embeddings") else None
    if index is not None and len(index) == len(frame):
        frame.index = index.set_names([None if n in frame else n for n in index.names])
    return frame


def asked_for(items: Any, spec: Spec) -> dict[str, Any]:
    """Return what is to be explained as the `items` and the `pairs` of `PredictOptions`."""
    if items is None:
        return {}
    links = spec["level"] == "link"
    if links and isinstance(items, pd.DataFrame):
        ends = ["source", "target"] if {"source", "target"} <= {*items} else items.columns[:2]
        items = list(items[ends].itertuples(index=False))
    require(not isinstance(items, pd.DataFrame), "Give the ids to explain, and the table as data.")
    items = items.tolist() if hasattr(items, "tolist") else items
    several = is_list_like(items) and not isinstance(items, tuple)  # a tuple is a pair, or an id
    listed = list(items) if several else [items]
    require(listed, "There are no items to explain.")
    if not (links and all(isinstance(one, tuple | list) and len(one) == 2 for one in listed)):
        return {"items": [*map(str, listed)]}
    pairs = pd.DataFrame([[*map(str, pair)] for pair in listed], columns=["source", "target"])
    return {"items": pairs["source"].tolist(), "pairs": pairs}


def is_smiles_list(data: Any) -> bool:
    return isinstance(data, list | tuple) and bool(data) and all(isinstance(s, str) for s in data)


@torch.no_grad()
def of_smiles(model: Method, texts: Sequence[str], classes: pd.Series | None) -> pd.DataFrame:
    """Return the predictions for a few molecules, with no reader and no Trainer in between."""
    batch = model.batch_of([Data(smiles=text) for text in texts])
    ids = Column("id", np.arange(len(texts)), texts)
    cells: dict[str, Any] = {}
    for column in outputs.predictions(ids, model.own_predictions(batch), model.spec):
        named = classes.array if classes is not None and column.name != "id" else np.array(texts)
        cells[column.name] = column.values if column.texts is None else named[column.values]
    return pd.DataFrame(cells, copy=False)


def _index(predictor: Predictor) -> pd.Index | None:
    if predictor.lists_links:
        return pairs.index if isinstance(pairs := predictor.options.pairs, pd.DataFrame) else None
    items = "graphs" if predictor.model.spec["level"] == "graph" else "nodes"
    return next(map(index_of, _table(predictor.new or predictor.data, items, "path")), None)


def _table(data: GraphDataModule, *names: str) -> list[Any]:
    """The first of these inputs that the data has, if any."""
    return [data.tables[name] for name in names if name in data.tables][:1]


def _series(column: Column, predictor: Predictor) -> pd.Series:
    cells = pd.Series(column.values)
    if column.texts is not None:
        texts, places = column.texts, column.values.clip(0)
        if column.name in ("source", "target"):  # two kinds of node may have ids of two types
            used, places = np.unique(places, return_inverse=True)
            texts = [texts[place] for place in used]
        cells = _typed(column.name, texts, predictor).take(places)
        cells = cells.reset_index(drop=True)
    if column.values.dtype.kind != "f" and (gaps := column.values < 0).any():
        return (cells.convert_dtypes() if cells.dtype.kind in "iub" else cells).mask(gaps)
    return cells


def _typed(column: str, texts: Sequence[str], predictor: Predictor) -> pd.Series:
    """Return the `texts` of an output column in the type of the input column that they are from."""
    spec, encoding = predictor.model.spec, predictor.data.graph.encoding
    if column == "prediction":  # new data need not have labels
        return typed(texts, fitted_files(predictor.configs[0].start), spec["targets"][0])
    if column.partition("_")[0] not in ("id", "source", "target", "node"):
        return pd.Series(texts, dtype="str")
    if "events" in encoding and column in ("source", "target"):
        end = encoding["ends"][column == "target"]
        return typed(texts, _table(predictor.data, "edges", "path"), end)
    if column == "id" and spec["level"] == "graph" and "graph_column" in encoding:
        ids = encoding["graph_column"]
    elif (ids := encoding.get("id_column")) is None:
        return typed(
            texts, _table(predictor.data, "edges", "path"), encoding.get("ends", [None])[0]
        )
    return typed(texts, _table(predictor.data, "nodes", "path", "edges"), ids)
