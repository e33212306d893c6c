"""The benchmarks that are known by name: where each lives, and its usual protocol."""

from dataclasses import dataclass, field
from typing import Any, Literal

Scaling = Literal["none", "rows", "columns"]


@dataclass(frozen=True)
class Entry:
    """One benchmark.

    Attributes:
        reader: The name of a PyG dataset class, "ogb" or "sklearn".
        folder: Its files' folder under the data directory.
        arguments: What the reader needs to know.
        split: The usual split: a standard one, or the rule that draws one.
    """

    reader: str
    folder: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    split: str = "0"
    metric: str = "accuracy"
    scaling: Scaling = "none"


def _named(reader: str, name: str, folder: str, **protocol: Any) -> Entry:
    return Entry(reader, f"{reader}/{folder}/raw", {"name": name}, **protocol)


def _table(loader: str, split: str) -> Entry:
    return Entry("sklearn", arguments={"loader": loader}, split=split, scaling="columns")


def _heterophilous(name: str, metric: str) -> Entry:
    folder = name.lower().replace("-", "_")
    return _named("HeterophilousGraphDataset", name, folder, metric=metric)


def _ogb(name: str, split: str) -> Entry:
    return Entry("ogb", f"ogb/ogbn_{name}", {"name": name, "split": split})


_RANDOM = "60/20/20"

CATALOGUE: dict[str, Entry] = {
    "Wine": _table("load_wine", "10/20"),
    "Cancer": _table("load_breast_cancer", "10/20"),
    "Digits": _table("load_digits", "50/100"),
    **{n: _named("Planetoid", n, n, scaling="rows") for n in ("Cora", "CiteSeer", "PubMed")},
    **{n: _named("WebKB", n, n.lower()) for n in ("Cornell", "Texas", "Wisconsin")},
    "Actor": Entry("Actor", "Actor/raw"),
    **{
        n: _named("WikipediaNetwork", n, f"{n.lower()}/geom_gcn") for n in ("Chameleon", "Squirrel")
    },
    **{n: _named("Amazon", n, n, split=_RANDOM) for n in ("Computers", "Photo")},
    "Physics": _named("Coauthor", "Physics", "Physics", split=_RANDOM),
    "BlogCatalog": _named("AttributedGraphDataset", "BlogCatalog", "blogcatalog", split=_RANDOM),
    "Flickr-small": _named("AttributedGraphDataset", "Flickr", "flickr", split=_RANDOM),
    "Flickr": Entry("Flickr", "Flickr/raw"),
    "WikiCS": Entry("WikiCS", "WikiCS/raw", {"is_undirected": False}),
    "CoraFull": Entry("CoraFull", "CoraFull/cora/raw", split=_RANDOM),
    **{n: _heterophilous(n, "accuracy") for n in ("Roman-empire", "Amazon-ratings")},
    **{n: _heterophilous(n, "roc_auc") for n in ("Minesweeper", "Tolokers", "Questions")},
    "ogbn-arxiv": _ogb("arxiv", "time"),
    "ogbn-products": _ogb("products", "sales_ranking"),
}
