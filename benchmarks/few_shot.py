"""Score agentgfm-v2 beside rules that need no training; prints tables of docs/results.md.

    python benchmarks/few_shot.py targets|held-out|tables [--weights CHECKPOINT]

The rules get the same aligned features, the same refined prototypes and the same draws. Choose
settings on `held-out`, and never on `targets`.
"""

import argparse
import os
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from pytorch_lightning import Trainer

from callbacks import HaltingTrace
from datamodules import Benchmark, FewShot
from zoo import AgentGFM

TARGETS = ("Cora", "CiteSeer", "PubMed", "Photo", "Computers")
TARGETS += ("Texas", "Wisconsin", "Cornell", "Chameleon", "Squirrel")
HELD_OUT = ("DBLPv7", "Citationv1", "Flickr-small", "Twitch-ES")
COLUMNS: dict[str, dict[str, Any]] = {
    "Features": {"variant": "svd"},
    "Two hops": {"variant": "two_hop"},
    "PageRank": {"variant": "pagerank"},
    "`agentgfm-v2`": {},
}
ABLATIONS: list[dict[str, Any]] = [
    *({"variant": name} for name in ("no_halting", "no_reception")),
    *({"variant": name} for name in ("no_channel_selection", "no_feedback")),
    {"fixed_depth": 2},
    {"refinements": 0},
]
Score = tuple[float, float]


def row(*cells: object) -> str:
    def shown(cell: object) -> str:
        if isinstance(cell, tuple):
            return "{:.1f} ± {:.1f}".format(*cell)
        return f"{cell:.1f}" if isinstance(cell, float) else str(cell)

    return f"| {' | '.join(map(shown, cells))} |"


def heading(*titles: str) -> str:
    return row(*titles) + "\n|---" + "|--:" * (len(titles) - 1) + "|"


def score(data: FewShot, weights: str, **options: Any) -> Score:
    model = AgentGFM.from_pretrained(data.spec, weights, **options)
    trainer = Trainer(devices=1, logger=False, enable_progress_bar=False)
    scores = trainer.test(model, data, verbose=False)[0]
    return 100 * scores["test/accuracy"], 100 * scores["test/accuracy_std"]


def halting(data: FewShot, weights: str) -> tuple[str, float]:
    """Return the share of the edges that stay within a class, and the mean steps."""
    model = AgentGFM.from_pretrained(data.spec, weights).eval()
    graph = data.precompute(model.precompute_steps())
    alike = torch.eq(*graph.y[graph.edge_index]).float().mean()
    return f"{alike:.2f}", float(model.trace(HaltingTrace, graph).depth.float().mean())


def graphs(names: Sequence[str], apart: Sequence[str], weights: str) -> Iterator[str]:
    """One table for the graphs, and one for the ablations. Those `apart` are in no mean."""

    def mean(scores: Sequence[Score]) -> float:
        return statistics.mean(score for score, _ in scores)

    yield heading("Graph", *COLUMNS, "Edges within a class", "Steps")
    found, ablated = [], []
    for name in (*names, *apart):
        data = FewShot(target=name, seed=0)
        found.append([score(data, weights, **options) for options in COLUMNS.values()])
        yield row(name, *found[-1], *halting(data, weights))
        if name in names:
            ablated.append([score(data, weights, **options) for options in ABLATIONS])
        if name == names[-1]:
            yield row("Mean", *map(mean, zip(*found, strict=True)), "", "")
    yield "\n" + heading("Scored with", "Mean")
    for options, scores in zip(ABLATIONS, zip(*ablated, strict=True), strict=True):
        yield row("`{} {}`".format(*next(iter(options.items()))), mean(scores))


def tables(weights: str) -> Iterator[str]:
    folder = Path(os.environ["ZOO_DATA_DIR"], "counties")
    nodes, borders = (pd.read_csv(folder / f"{name}.csv") for name in ("nodes", "edges"))
    nodes["label"] = pd.qcut(nodes.pop("margin"), 3, ["low", "middle", "high"]).astype(str)
    cora = Benchmark("Cora").graph
    papers = pd.DataFrame({"id": range(len(cora.y)), "label": [f"c{c}" for c in cora.y.tolist()]})
    citations = pd.DataFrame(cora.edge_index.T.numpy(), columns=["source", "target"])
    yield heading("Table", "Labels a class", *COLUMNS)
    for title, target in {
        "Counties, six columns": {"nodes": nodes, "edges": borders},
        "Counties, no columns": {"nodes": nodes[["id", "label"]], "edges": borders},
        "Cora, no columns": {"nodes": papers, "edges": citations},
    }.items():
        for shots in (1, 5, 20):
            data = FewShot(target=target, shots=shots, seed=0)
            scores = (score(data, weights, **options) for options in COLUMNS.values())
            yield row(title * (shots == 1), shots, *scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["targets", "held-out", "tables"])
    parser.add_argument("--weights", default="agentgfm-v2")
    options = parser.parse_args()
    torch.set_num_threads(1)
    parts = {
        "targets": graphs(TARGETS, ["Physics"], options.weights),
        "held-out": graphs(HELD_OUT, [], options.weights),
        "tables": tables(options.weights),
    }
    print(*parts[options.part], sep="\n")  # all at the end, since the runs print too


if __name__ == "__main__":
    main()
