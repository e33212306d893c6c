"""Compare each method's estimate of a training step's memory with its measured peak. Linux only.

python benchmarks/model_memory.py
"""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from timing import alone, main
from torch_geometric.data import Data

import zoo
from datamodules import InMemory
from zoo.core.memory import Size, step_floats

CLASSIC = {"preset": "classic"}
# Method, nodes, directed edges, edge features, options. Without a preset, the data chooses `table`.
CASES: list[tuple[str, int, int, int, dict[str, Any]]] = [
    *((name, 60_000, 1_000_000, 0, {}) for name in ("MLP", "GCN", "SAGE", "GAT", "GIN", "GPM")),
    *((name, 25_000, 400_000, 0, {}) for name in ("GPS", "IDGL", "GSSC", "AgentGFM")),
    ("FGL", 25_000, 400_000, 0, {"stage_epochs": 1}),
    ("GCN", 120_000, 600_000, 0, CLASSIC),
    ("GIN", 4_000, 200_000, 2, CLASSIC),
    ("GSSC", 50_000, 200_000, 0, CLASSIC | {"random_features": 4}),
    ("GPS", 1_500, 9_000, 0, CLASSIC | {"attention_dropout": 0.1}),
    ("GPM", 3_000, 30_000, 0, CLASSIC | {"train_patterns": 48}),
    ("IDGL", 30_000, 200_000, 0, CLASSIC),
    ("FGL", 20_000, 80_000, 0, CLASSIC | {"hidden_channels": 256, "stage_epochs": 1}),
    ("AgentGFM", 2_000, 20_000, 0, CLASSIC),
]
_FEW = {"GPM": {"train_patterns": 4}}


def _megabytes(field: str) -> float:
    found = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024 / 1e6


def _graph(nodes: int, edges: int, width: int) -> Data:
    index, y = torch.randint(nodes, (2, edges // 2)), torch.randint(3, (nodes,))
    attributes = torch.randn(edges // 2, width) if width else None
    return Data(torch.randn(nodes, 8), index, attributes, y)


def measure(name: str, nodes: int, edges: int, width: int, options: dict) -> tuple[float, float]:
    """Return the estimate, and how far one step raises the process's memory, in MB."""
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    data = InMemory(_graph(nodes, edges, width))
    model = getattr(zoo, name)(data.spec, **options)
    model.warmup_epochs = 0
    data.precompute(model.precompute_steps())
    extras = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    quiet = dict.fromkeys(extras, False)
    trainer, first = (
        Trainer(accelerator="cpu", max_steps=1, limit_val_batches=0, **quiet) for _ in range(2)
    )
    # Imports and compiled kernels are no part of the step.
    small = InMemory(_graph(min(nodes, 300), min(edges, 900), width))
    first.fit(getattr(zoo, name)(small.spec, **options | _FEW.get(name, {})), small)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _megabytes("VmRSS")
    trainer.fit(model, data)
    estimate = 4 * step_floats(model, Size.of(data, model, True)) / 1e6
    return estimate, _megabytes("VmHWM") - before


def peaks() -> Iterator[str]:
    # Freed blocks then go back to the system, as those of a graph near the limit would.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = str(2**18)
    yield "| Method | Nodes | Edges | Options | Estimate, MB | Peak, MB | Ratio |"
    yield "|---|--:|--:|---|--:|--:|--:|"
    for name, nodes, edges, width, options in CASES:
        estimate, peak = alone(measure, name, nodes, edges, width, options)
        named = ", ".join(
            [f"`{k} {v}`" for k, v in options.items()] + ["edge features"] * bool(width)
        )
        figures = f"{estimate:,.0f} | {peak:,.0f} | {estimate / peak:.2f}"
        yield f"| {name} | {nodes:,} | {edges:,} | {named} | {figures} |"


if __name__ == "__main__":
    main(__doc__, peaks)
