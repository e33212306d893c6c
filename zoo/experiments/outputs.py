"""Write predictions, embeddings, patterns and learned graphs in the user's own ids and labels."""

import csv
import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from callbacks import GraphTrace
from callbacks.traces import Pattern
from datamodules import Spec
from datamodules.atomic import atomic_path

log = logging.getLogger(__name__)

_FORMULA = re.compile(r"[=@]|[+-](?![\d.]+$).")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)


def write_predictions(path: Path, ids: Sequence[str], values: Tensor, spec: Spec) -> None:
    """`values` [R, C] are probabilities, or values in the target's units. NaN gives a blank row."""
    classes, targets, kind = spec["classes"], spec["targets"], spec["target_kind"]
    header = ["prediction"] if len(targets) == 1 else [f"prediction_{name}" for name in targets]
    if kind == "regression":
        rows = values.tolist()
    else:
        header += [f"prob_{name}" for name in classes or targets]
        if classes:
            labels = [[classes[number]] for number in values.argmax(1).tolist()]
        else:
            labels = (values > 0.5).long().tolist()
        probs = ([f"{p:.8g}" for p in row] for row in values.tolist())
        rows = [label + row for label, row in zip(labels, probs, strict=True)]
    for row in values.isnan().any(1).nonzero()[:, 0].tolist():
        rows[row] = [""] * len(header)
    _warn_of_formulas(path, [*classes, *ids])
    write_csv(path, ["id", *header], ([node, *row] for node, row in zip(ids, rows, strict=True)))


def _warn_of_formulas(path: Path, texts: Iterable[str]) -> None:
    if risky := next(filter(_FORMULA.match, texts), None):
        log.warning(
            "A spreadsheet would run %r in %s as a formula. Import it as text.", risky, path
        )


def write_links(path: Path, ids: Sequence[str], pairs: Tensor, logits: Tensor) -> None:
    _warn_of_formulas(path, ids)
    scored = zip(pairs.tolist(), logits.sigmoid().tolist(), logits.tolist(), strict=True)
    rows = ((ids[u], ids[v], int(s > 0), f"{p:.12g}", f"{s:.9g}") for (u, v), p, s in scored)
    write_csv(path, ["source", "target", "prediction", "prob_link", "score"], rows)


def write_patterns(
    path: Path, ids: Sequence[str], patterns: dict[int, list[Pattern]], named: bool
) -> None:
    """A walk's nodes get a column each. They are `ids` if `named`, or else stay numbers."""
    _warn_of_formulas(path, ids)
    width = max(len(pattern.nodes) for own in patterns.values() for pattern in own)

    def cells(pattern: Pattern) -> list[Any]:
        nodes = [ids[node] if named else node for node in pattern.nodes]
        # Spaced, because a spreadsheet reads 0-1-2 as a date.
        about = [f"{pattern.attention:.6g}", pattern.repeats, " ".join(map(str, pattern.anonymous))]
        return [*about, *nodes, *[""] * (width - len(nodes))]

    header = [
        "id",
        "rank",
        "attention",
        "repeats",
        "anonymous",
        *(f"node_{i}" for i in range(width)),
    ]
    rows = (
        [ids[row], rank, *cells(pattern)]
        for row in sorted(patterns)
        for rank, pattern in enumerate(patterns[row], start=1)
    )
    write_csv(path, header, rows)


def write_embeddings(path: Path, embeddings: Tensor) -> None:
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.save(file, embeddings.numpy())


def write_learned_graph(path: Path, ids: Sequence[str], trace: GraphTrace) -> None:
    _warn_of_formulas(path, ids)
    ends = ([ids[node] for node in side] for side in trace.edge_index.tolist())
    columns = (trace.weight, trace.input_weight, trace.learned_weight)
    weights = ((f"{weight:.6g}" for weight in column.tolist()) for column in columns)
    header = ["source", "target", "weight", "input_weight", "learned_weight"]
    write_csv(path, header, zip(*ends, *weights, strict=True))
