"""Speed and memory, as ratios taken in one run; prints the tables of docs/performance.md.

    python benchmarks/speed.py [idgl] [pubmed] [gcn] [gat] [--threads N]

Each side of a ratio runs in a process of its own, so that peak memory is its own.
"""

import argparse
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import rivals
import timing
import torch
import torch.nn.functional as F
import yaml
from pytorch_lightning import Callback
from timing import RATIOS, alone, ratio
from torch_geometric.nn import GATConv, GCNConv

from datamodules import Benchmark
from zoo import IDGL
from zoo.cli.main import main as zoo
from zoo.layers.sparse import compress
from zoo.methods.baselines.attention import attended_pairs
from zoo.methods.baselines.layers import GATLayer
from zoo.runs.scoring import peak_memory_mb

CONFIGS = Path(__file__).parents[1] / "configs"
GCN_EPOCHS, GCN_WARMUP = 420, 20


def idgl_step(recipe: str, plain: bool, steps: int, **overrides: Any) -> tuple[float, float]:
    """Return the median seconds of a training step from fresh weights, and the peak MB."""
    config = yaml.safe_load((CONFIGS / "idgl" / f"{recipe}.yaml").read_text())
    data = Benchmark(**config["data"]["init_args"])
    torch.manual_seed(0)
    model = IDGL(data.spec, **config["model"]["init_args"] | overrides)
    batch = next(iter(data.train_dataloader()))
    optimizer = torch.optim.Adam(model.parameters(), model.lr, weight_decay=model.weight_decay)
    _, loss = (rivals.idgl if plain else rivals.ours)(model, batch)
    seconds = []
    for _ in range(steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    # The first step also pays for memory that the process has not touched before.
    return statistics.median(seconds[1:] or seconds), peak_memory_mb()


def plain_gcn_epoch(input_dropout: float) -> float:
    """PyG's GCNConv on dense features: a step and a validation, with no logs or checkpoints."""
    data = Benchmark("Cora")
    graph, (train, val, _) = data.graph, data.split
    layers = torch.nn.ModuleList([GCNConv(1433, 16, cached=True), GCNConv(16, 7, cached=True)])
    optimizer = torch.optim.Adam(layers.parameters(), 0.01, weight_decay=5e-4)

    def forward(training: bool) -> torch.Tensor:
        hidden = layers[0](F.dropout(graph.x, input_dropout, training), graph.edge_index).relu()
        return layers[1](F.dropout(hidden, 0.5, training), graph.edge_index)

    for epoch in range(GCN_EPOCHS):
        if epoch == GCN_WARMUP:
            start = time.perf_counter()
        optimizer.zero_grad()
        F.cross_entropy(forward(True)[train], graph.y[train]).backward()
        optimizer.step()
        with torch.no_grad():
            (forward(False)[val].argmax(1) == graph.y[val]).float().mean().item()
    return (time.perf_counter() - start) / (GCN_EPOCHS - GCN_WARMUP)


STARTS: list[float] = []


class EpochClock(Callback):
    def on_train_epoch_start(self, *_: Any) -> None:
        STARTS.append(time.perf_counter())


def fit_gcn_epoch(input_dropout: float) -> float:
    """The mean epoch of the real `fit` command, with its validation, checkpoints, log and bar."""
    with tempfile.TemporaryDirectory() as folder:
        flags = (
            "fit --model GCN --model.hidden_channels 16 --data Benchmark --data.name Cora "
            f"--model.input_dropout {input_dropout} --patience null "
            f"--trainer.max_epochs {GCN_EPOCHS + 1} --trainer.callbacks+={__name__}.EpochClock"
        )
        zoo([*flags.split(), "--run_dir", folder])
    return statistics.mean(b - a for a, b in pairwise(STARTS[GCN_WARMUP:]))


def gat_epoch(name: str, plain: bool) -> tuple[float, float]:
    """Return the CPU seconds of a step and a validation of two layers, and the peak MB."""
    data = Benchmark(name)
    graph, (train, val, _) = data.graph, data.split
    x, edges, layer = graph.x, graph.edge_index, GATConv if plain else GATLayer
    first, last = layer(x.size(1), 16, 4), layer(64, data.spec["num_outputs"], 4, concat=False)
    optimizer = torch.optim.Adam([*first.parameters(), *last.parameters()], 0.01)
    inputs, pairs = (x, edges) if plain else (compress(x), attended_pairs(edges, len(x)))

    def forward(training: bool) -> torch.Tensor:
        return last(F.dropout(first(inputs, pairs).relu(), 0.5, training), pairs)

    def epoch() -> None:
        optimizer.zero_grad()
        F.cross_entropy(forward(True)[train], graph.y[train]).backward()
        optimizer.step()
        with torch.no_grad():
            (forward(False)[val].argmax(1) == graph.y[val]).float().mean().item()

    return timing.seconds(epoch, 2.0), peak_memory_mb()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["idgl", "pubmed", "gcn", "gat"])
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    lines = [*RATIOS]
    if "idgl" in options.parts:
        for name, recipe in (("IDGL", "cora-paper"), ("IDGL-ANCH", "cora-anchor-paper")):
            slow, slow_mb = alone(idgl_step, recipe, True, 3)
            fast, fast_mb = alone(idgl_step, recipe, False, 6)
            lines.append(
                f"| {name} training step, Cora | {slow:.2f} s, {slow_mb:,.0f} MB "
                f"| {fast:.2f} s, {fast_mb:,.0f} MB | {slow / fast:.1f}× |"
            )
    if "pubmed" in options.parts:
        seconds, mb = alone(idgl_step, "pubmed-paper", False, 1, anchors=None)
        title = "IDGL training step, PubMed, without anchors"
        lines.append(f"| {title} | | {seconds:.0f} s, {mb:,.0f} MB | |")
    if "gcn" in options.parts:
        for p in (0.5, 0.0):
            slow, fast = alone(plain_gcn_epoch, p), alone(fit_gcn_epoch, p)
            lines.append(ratio(f"GCN epoch, Cora, input dropout {p:g}", slow, fast))
    if "gat" in options.parts:
        for name in ("Twitch-DE", "Computers"):
            (slow, slow_mb), (fast, fast_mb) = (alone(gat_epoch, name, p) for p in (True, False))
            lines.append(
                f"| GAT epoch, {name} | {slow * 1e3:,.0f} ms, {slow_mb:,.0f} MB "
                f"| {fast * 1e3:,.0f} ms, {fast_mb:,.0f} MB | {slow / fast:.1f}× |"
            )
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
