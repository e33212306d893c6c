"""Read the benchmarks that are documents."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from datamodules.benchmarks import raw_files
from datamodules.benchmarks.catalogue import Entry
from datamodules.errors import UsageError, require
from datamodules.files.formats.text_folders import read_folder
from datamodules.files.graphs.documents import from_texts
from datamodules.files.options import TextOptions
from datamodules.graph import GraphCollection, Split
from datamodules.spec import Spec

READERS = ("reviews", "newsgroups")


def read(
    name: str,
    entry: Entry,
    options: TextOptions,
    spec: Spec | None,
    split: Callable[[GraphCollection], Split],
    seed: int,
) -> GraphCollection:
    folder = raw_files.locate(name, entry)
    if entry.reader == "reviews":
        texts, fields = read_reviews(folder / "mrd.txt")
    else:
        texts, fields = read_folder(folder, spec, seed, lambda path: path.read_text("latin-1"))
    fields |= {"default_split": entry.split, "metric": entry.metric}
    return from_texts(texts, fields["ids"].__getitem__, options, spec, split, public=True, **fields)


def read_reviews(path: Path) -> tuple[list[str], dict[str, Any]]:
    """Read lines of id, rating and text, separated by tabs."""
    require(path.is_file(), f"There is no file {path}.")
    ids, ratings, texts = [], [], []
    with path.open(encoding="utf-8", errors="replace") as file:
        for number, line in enumerate(file, start=1):
            try:
                name, rating, text = line.split("\t", 2)
                if not math.isfinite(float(rating)):
                    raise ValueError(rating)
            except ValueError:
                raise UsageError(
                    f"{path}, line {number}: expected an id, a rating and a text, between tabs."
                ) from None
            ids.append(name)
            ratings.append(float(rating))
            texts.append(text)
    y = torch.tensor(ratings, dtype=torch.float64)[:, None]
    return texts, {"y": y, "target_kind": "regression", "targets": ["rating"], "ids": ids}
