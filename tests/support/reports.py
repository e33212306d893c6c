"""Run folders written without training, and readers for pages and output tables."""

import csv
import math
from base64 import b64decode
from html.parser import HTMLParser
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
import torch
from matplotlib.image import imsave

from tests.support.helpers import write_rows
from zoo.records.error_summary import summarise_errors
from zoo.records.folder import RunFolder
from zoo.records.ranking import Ranking, RunRow

MARKUP = """</title><script>document.title='ran'</script>"><img src=x id="inert">${{7*7}}$&lt;"""


def read_back(path):
    """The header and the rows, as another program's reader sees them."""
    suffix = Path(path).suffix.lower()
    if suffix == ".parquet":
        table = pq.read_table(path)
        return [table.column_names, *(list(row.values()) for row in table.to_pylist())]
    if suffix == ".xlsx":  # under `data_only`, a formula would come back empty
        return list(map(list, openpyxl.load_workbook(path, data_only=True).active.values))
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter="\t" if suffix == ".tsv" else ","))


class Page(HTMLParser):
    """`tags` holds each element's name and attributes, and `text` what a reader sees."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.source = Path(path).read_text(encoding="utf-8")
        self.feed(self.source.split("</style>", 1)[-1])
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]

    def figures(self):
        """The SVG of each of matplotlib's images."""
        sources = (image["src"].partition("image/svg+xml;base64,")[2] for image in self.all("img"))
        return [b64decode(source).decode() for source in sources if source]


def spec(kind, names):
    classes = kind in ("binary", "multiclass")
    return {"target_kind": kind, "classes": names if classes else [], "targets": names}


def errors(kind, outputs, name="class", items=600):
    names, noise = [f"{name} {i}" for i in range(outputs)], torch.randn(items, outputs).double()
    if kind == "regression":
        y = torch.randn(items, outputs).double() * 10.0 ** torch.linspace(-7, 9, outputs)
        return summarise_errors(spec(kind, names), y + 0.3 * y.std(0) * noise, y)
    if kind == "multilabel":
        y = (torch.rand(items, outputs) < 0.2).double()
        return summarise_errors(spec(kind, names), y + 0.3 * noise, y)
    y = (torch.rand(items) ** 6 * outputs).long()
    noise[torch.arange(items), y] += 1 + (2 * math.log(outputs)) ** 0.5
    return summarise_errors(spec(kind, names), noise, y)


def stored_run(root, model, path, seed, val, seconds, epochs=30, tested=None, data="Wine"):
    folder = RunFolder(Path(root, path, f"seed{seed}"))
    folder.write_config(
        {"data": {"init_args": {"name": data}}, "model": {"init_args": {"head": model}}}
    )
    rows = [
        [epoch, val * (1 - 0.7 ** (epoch + 1)), 1 / (epoch + 1), 0.3 + 1 / (epoch + 1)]
        for epoch in range(epochs)
    ]
    write_rows(folder.metrics, [["epoch", "val/accuracy", "train/loss", "val/loss"], *rows])
    folder.write_result({"metric": "accuracy", "best_epoch": epochs - 3})
    if tested:
        folder.write_test_errors(tested)
    figures = val, val - 0.01, seconds, 512.0, epochs
    return RunRow(model, seed, "", "accuracy", f"{path}/seed{seed}", *figures)


def crowded_comparison(root, text=MARKUP):
    """A dozen close models, with every kind of target and `text` wherever a user's may stand."""
    kinds = [("multiclass", 10_000), ("binary", 2), ("multilabel", 30), ("regression", 14)]
    names = [text, "long_" * 16, *(f"Model{i}" for i in range(2, 12))]
    runs = []
    for i, name in enumerate(names):
        tested = errors(*kinds[i], text) if i < len(kinds) else None
        for seed in range(3):
            val = 0.85 - 0.0007 * i**2 + 0.003 * torch.randn(()).item()
            seconds = (2 + 0.1 * seed) * 3 ** (i % 5)
            epochs = 2000 if i == 1 else 30
            runs.append(stored_run(root, name, f"m{i}", seed, val, seconds, epochs, tested, text))
    Path(root, "m0/seed0/figures").mkdir()
    imsave(Path(root, "m0/seed0/figures/mine&'s.png"), torch.rand(20, 140).kron(torch.ones(10, 10)))
    runs.append(RunRow("Broken", 0, "", "accuracy", text, error=f"{text} {'x' * 900}"))
    return Ranking(Path(root), "accuracy", runs, f"compare {text}", [text, f"  val: {text}"])
