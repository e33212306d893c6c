"""The 1-shot scores of AgentGFM in the paper's form; prints a table of docs/results.md.

    python benchmarks/few_shot_paper.py [--runs DIR]

Each target is scored by weights that never saw it. Finished runs are kept, and others resume.
"""

import argparse
import json
import statistics
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch
from accuracy import CONFIGS, Row, train
from few_shot import row
from pytorch_lightning import Trainer, seed_everything

from datamodules import FewShot
from zoo import AgentGFM

RECIPE = CONFIGS / "agentgfm" / "base.yaml"
# Each group is pretrained on the other groups' graphs and `EXTRA`. `base` is what ships.
GROUPS = {
    "base": ("Cora", "Photo", "Texas"),
    "second": ("CiteSeer", "Computers", "Wisconsin", "Chameleon"),
    "third": ("PubMed", "Cornell", "Squirrel"),
}
EXTRA = ("ACMv9", "DBLPv7", "BlogCatalog")
OTHERS = ("Physics", "MUTAG", "IMDB-BINARY", "ENZYMES", "PROTEINS", "DD")
UNTRAINED_SEEDS = 5
# Quoted, not measured.
PAPER = {"Cora": 51.9, "Photo": 67.5, "Texas": 42.2, "CiteSeer": 44.3, "Computers": 55.9}
PAPER |= {"Wisconsin": 44.6, "Chameleon": 30.5, "PubMed": 53.0, "Cornell": 39.8, "Squirrel": 24.2}
PAPER |= {"Mean": 45.4, "Physics": 72.4, "MUTAG": 59.5, "IMDB-BINARY": 52.6, "ENZYMES": 21.5}
PAPER |= {"PROTEINS": 56.9, "DD": 56.5}


@cache
def target(name: str) -> FewShot:
    data = FewShot(target=name, seed=0)
    data.precompute(AgentGFM(data.spec).precompute_steps())
    return data


def pretrain(runs: Path, group: str) -> Path:
    sources = [graph for other, graphs in GROUPS.items() if other != group for graph in graphs]
    flags = "--data.sources", json.dumps([*sources, *EXTRA]), "--data.target", GROUPS[group][0]
    if not (runs / group / "result.json").exists():
        train(Row(group, RECIPE, (0,), flags), 0, runs / group)
    return runs / group / "best.ckpt"


def build(name: str, weights: str | Path | None, seed: int = 0, **options: Any) -> AgentGFM:
    seed_everything(seed, verbose=False)  # the untrained encoder of seed 0 is where training began
    if weights is None:
        return AgentGFM(target(name).spec, **options)
    return AgentGFM.from_pretrained(target(name).spec, weights, **options)


def score(name: str, weights: str | Path | None, **options: Any) -> tuple[float, float]:
    trainer = Trainer(devices=1, logger=False, enable_progress_bar=False)
    scores = trainer.test(build(name, weights, **options), target(name), verbose=False)[0]
    return 100 * scores["test/accuracy"], 100 * scores["test/accuracy_std"]


def targets(runs: Path) -> Iterator[str]:
    def columns(name: str, weights: str | Path) -> list[tuple[float, float]]:
        plain = [score(name, None, variant=variant) for variant in ("svd", "two_hop")]
        untrained = [score(name, None, seed=seed) for seed in range(UNTRAINED_SEEDS)]
        mean = tuple(map(statistics.mean, zip(*untrained, strict=True)))
        found = [*plain, mean, untrained[0], score(name, weights)]
        target.cache_clear()
        return found

    ours = "SVD", "Two hops", "Untrained", "Before pretraining", "AgentGFM"
    yield row("Target", *ours, "Paper, second-hand")
    yield "|---" + "|--:" * 6 + "|"
    ten = []
    for group, names in GROUPS.items():
        weights = "agentgfm-base" if group == "base" else pretrain(runs, group)
        for name in names:
            ten.append(columns(name, weights))
            yield row(name, *ten[-1], PAPER[name])
    means = (statistics.mean(s for s, _ in column) for column in zip(*ten, strict=True))
    yield row("Mean", *means, PAPER["Mean"])
    for name in OTHERS:
        yield row(name, *columns(name, "agentgfm-base"), PAPER[name])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs/few-shot"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    # All at the end, since the runs print too.
    print(*targets(options.runs), sep="\n")


if __name__ == "__main__":
    main()
