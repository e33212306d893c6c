import csv
import json
import subprocess
import sys
from pathlib import Path

import torch
from pytorch_lightning import Callback, Trainer
from torch_geometric.data import Data

import zoo

ROOT = Path(__file__).parents[2]
WINE = "--data Benchmark --data.name Wine"
FILES = "--data GraphFiles --data.nodes nodes.csv --data.edges edges.csv"


def blobs(size=90, width=6, classes=3, seed=0):
    """An easy graph: each class has its own feature centre, and edges stay within classes."""
    random = torch.Generator().manual_seed(seed)
    y = torch.arange(size) % classes
    x = 2.5 * torch.eye(classes, width)[y] + torch.randn(size, width, generator=random)
    source = torch.arange(size).repeat(2)
    step = classes * torch.randint(1, 5, (2 * size,), generator=random)
    return Data(x, torch.stack([source, (source + step) % size]), y=y)


def write_files(size=60):
    """Write nodes.csv and edges.csv. Every tenth node is unlabelled."""
    graph, names = blobs(size, 3), ["cat", "NA", "007"]
    ids = ["007", "7", "NA", "None", *(f"n{i}" for i in range(4, size))]
    rows = [
        [ids[i], *(f"{v:.4f}" for v in graph.x[i]), "rgb"[i % 2], names[i % 3] if i % 10 else ""]
        for i in range(size)
    ]
    write_rows("nodes.csv", [["id", "a", "b", "c", "colour", "label"], *rows])
    edges = [[ids[s], ids[t]] for s, t in graph.edge_index.T.tolist()]
    write_rows("edges.csv", [["source", "target"], *edges])
    return ids


def write_folder(name, size, width=4, labelled=True):
    """Write a folder of `blobs` with the classes x, y and z; `labelled` may be a count of nodes."""
    graph, ids = blobs(size, max(width, 1)), [f"n{i}" for i in range(size)]
    known = size if labelled is True else labelled
    rows = [["id", *(f"f{column:03}" for column in range(width)), "label"]]
    rows += [
        [ids[i], *graph.x[i, :width].tolist(), "xyz"[i % 3] * (i < known)] for i in range(size)
    ]
    Path(name).mkdir()
    write_rows(f"{name}/nodes.csv", rows if labelled else [row[:-1] for row in rows])
    edges = [[ids[s], ids[t]] for s, t in graph.edge_index.T.tolist()]
    write_rows(f"{name}/edges.csv", [["source", "target"], *edges])
    return ids


def write_rows(path, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def read_rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def result(folder):
    return json.loads(Path(folder, "result.json").read_text())


def checkpoint(path):
    return torch.load(path, weights_only=True)


def trainer(**options):
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    return Trainer(**{"accelerator": "cpu", **quiet, **options})


def run_python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == 0, done.stderr
    return done


class Crash(Callback):
    """Dies in the middle of an epoch while a file named `crash` holds that epoch's number."""

    def on_train_batch_end(self, trainer, *_):
        if Path("crash").exists() and Path("crash").read_text() == str(trainer.current_epoch):
            raise RuntimeError("crash")


class Diverging(zoo.GCN):
    def forward(self, batch):
        output = super().forward(batch)
        output.losses["wobble"] = torch.tensor(float("nan") if self.current_epoch == 5 else 0.0)
        return output
