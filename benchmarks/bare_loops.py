"""Time the baselines beside a bare PyG loop, and a loaded run's answers.

    python benchmarks/bare_loops.py [steps] [answers]

`steps` prints a table of docs/performance.md, and `answers` one of docs/export.md.
"""

import logging
from collections.abc import Iterator
from tempfile import TemporaryDirectory

import pandas as pd
import rivals
import timing
import torch
from torch_geometric.data import Data

import zoo
from datamodules import Benchmark, Molecules

ASPIRIN = "CC(=O)Oc1ccccc1C(=O)O"
_AS_THE_RIVAL = {"attention": "performer", "performer_channels": 16, "walk_steps": 0}


def _step(trainee: rivals.Trainee) -> float:
    weights, loss = trainee
    optimizer = torch.optim.Adam(weights.train().parameters())

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return timing.seconds(step, 1.0)


def steps() -> Iterator[str]:
    yield from timing.RATIOS
    for name in ("Cora", "Twitch-DE"):
        data = Benchmark(name)
        for kind in (zoo.GCN, zoo.GAT, zoo.GIN, zoo.GPS):
            own = _AS_THE_RIVAL if kind is zoo.GPS else {}
            model = kind(data.spec, preset="classic", **own)
            batch = next(iter(data.dataloader("train", model.precompute_steps())))
            times = (_step(side(model, batch)) for side in (rivals.stock, rivals.ours))
            yield timing.ratio(f"{kind.__name__}, {name}", *times)


@torch.no_grad()
def _answers(run: zoo.Run) -> str:
    model, molecule = run.model, Data(smiles=ASPIRIN, num_nodes=1)
    batch, table = model.batch_of([molecule]), pd.DataFrame({"smiles": [ASPIRIN]})
    calls = (
        lambda: model(batch.clone()),  # or it would remember what it derived from the edges
        lambda: model(molecule),
        lambda: run.predict([ASPIRIN]),
        lambda: run.predict(table),
    )
    forward, *others = (timing.seconds(call, 0.4) for call in calls)
    cells = [f"{own * 1e3:.1f} ms, {own / forward:.1f}×" for own in others]
    return f"| {type(model).__name__} | {forward * 1e3:.1f} ms | {' | '.join(cells)} |"


def answers() -> Iterator[str]:
    yield "| Model | Forward pass | `run.model(data)` | `run.predict([smiles])` | A DataFrame |"
    yield "|---|--:|--:|--:|--:|"
    smiles = ["C" * size + end for size in range(1, 16) for end in ("O", "N", "c1ccccc1")]
    table = pd.DataFrame({"smiles": smiles, "value": [len(text) + 0.5 for text in smiles]})
    for name in ("GCN", "GIN", "GPS", "GSSC", "GPM", "AgentGFM"):
        with TemporaryDirectory() as folder:
            data = Molecules(table, target="value", split="60/20/20")
            run = zoo.fit(name, data, max_epochs=1, diagnostics=0, run_dir=folder)
            yield _answers(run)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    timing.main(__doc__, steps, answers)
