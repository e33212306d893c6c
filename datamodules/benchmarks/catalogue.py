"""The benchmarks that are known by name: where each lives, and its usual protocol."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from datamodules.files.encoders.smiles import ATOM_CATEGORIES, BOND_CATEGORIES
from datamodules.spec import Level, TargetKind

Scaling = Literal["none", "rows", "columns"]


@dataclass(frozen=True)
class Graphs:
    """What the files of a collection hold; see `GraphCollection`."""

    level: Level = "graph"
    kind: TargetKind = "multiclass"
    node_categories: tuple[int, ...] = ()
    edge_categories: tuple[int, ...] = ()
    targets: tuple[str, ...] = ()


@dataclass(frozen=True)
class Entry:
    """One benchmark.

    Attributes:
        reader: The name of a PyG dataset class or, in lower case, of one of our own readers.
        folder: Its files' folder under the data directory.
        arguments: What the reader needs to know.
        split: The usual split: a standard one, or the rule that draws one.
        graphs: Set for a collection.
        variant: Another layout of the same data, which is used if it is on disk.
    """

    reader: str
    folder: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    split: str = "0"
    metric: str = "accuracy"
    scaling: Scaling = "none"
    graphs: Graphs | None = None
    variant: "Entry | None" = None


def _named(reader: str, name: str, folder: str, **protocol: Any) -> Entry:
    return Entry(reader, f"{reader}/{folder}/raw", {"name": name}, **protocol)


def _table(loader: str, split: str) -> Entry:
    return Entry("sklearn", arguments={"loader": loader}, split=split, scaling="columns")


def _heterophilous(name: str, metric: str) -> Entry:
    folder = name.lower().replace("-", "_")
    return _named("HeterophilousGraphDataset", name, folder, metric=metric)


def _ogb(name: str, split: str) -> Entry:
    return Entry("ogb", f"ogb/ogbn_{name}", {"name": name, "split": split})


def _molecules(kind: TargetKind, *targets: str) -> Graphs:
    return Graphs("graph", kind, ATOM_CATEGORIES, BOND_CATEGORIES, targets)


def _molecule_net(name: str, kind: TargetKind, target: str) -> Entry:
    split, metric = ("80/10/10", "rmse") if kind == "regression" else ("scaffold", "roc_auc")
    graphs = _molecules(kind, target)
    return _named("MoleculeNet", name, name.lower(), split=split, metric=metric, graphs=graphs)


def _zinc(subset: bool) -> Entry:
    graphs = Graphs("graph", "regression", (28,), (4,), ("penalised_logp",))
    return Entry("ZINC", "ZINC/raw", {"subset": subset}, metric="mae", graphs=graphs)


def _long_range(name: str, metric: str, graphs: Graphs, **protocol: Any) -> Entry:
    return _named("LRGBDataset", name, name.lower(), metric=metric, graphs=graphs, **protocol)


def _cycles(length: int) -> Entry:
    graphs = Graphs("node", "regression", targets=(f"cycles{length}",))
    return Entry("cycles", arguments={"length": length}, metric="normalised_mae", graphs=graphs)


def _twitch(language: str) -> Entry:
    about = {"name": language, "id": "new_id", "label": "mature", "features": 3170}
    return Entry("social", f"twitch/{language}", about, _RANDOM, "roc_auc")


_RANDOM = "60/20/20"
_TWITCH = {"DE": "DE", "EN": "ENGB", "ES": "ES", "FR": "FR", "PT": "PTBR", "RU": "RU"}
_DEEZER = {"name": "deezer_europe", "id": "id", "label": "target", "features": 31241}
_PEPTIDES = _molecules("multilabel")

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
    "Deezer": Entry("social", "deezer_europe", _DEEZER, "50/25/25"),
    **{f"Twitch-{name}": _twitch(language) for name, language in _TWITCH.items()},
    **{
        n: Entry("citations", "citation_shift", {"name": n.lower()}, _RANDOM)
        for n in ("ACMv9", "DBLPv7", "Citationv1")
    },
    "ogbl-collab": Entry(
        "ogb_links", "ogb/ogbl_collab", {"name": "collab", "split": "time"}, metric="hits@50"
    ),
    "ogbn-arxiv": _ogb("arxiv", "time"),
    "ogbn-products": _ogb("products", "sales_ranking"),
    **{
        n: _named("TUDataset", n, n, graphs=Graphs())
        for n in ("MUTAG", "PROTEINS", "ENZYMES", "IMDB-BINARY", "DD")
    },
    **{  # the feature is the degree, capped at 400
        n: _named("TUDataset", n, n, graphs=Graphs(node_categories=(401,)))
        for n in ("COLLAB", "REDDIT-MULTI-5K", "REDDIT-MULTI-12K")
    },
    "ZINC": _zinc(subset=True),
    "ZINC-full": _zinc(subset=False),
    "ESOL": _molecule_net("ESOL", "regression", "measured log solubility in mols per litre"),
    "FreeSolv": _molecule_net("FreeSolv", "regression", "expt"),
    "BBBP": _molecule_net("BBBP", "binary", "p_np"),
    "HIV": _molecule_net("HIV", "binary", "HIV_active"),
    "ogbg-molhiv": Entry(
        "ogb",
        "ogb/ogbg_molhiv",
        {"name": "hiv", "split": "scaffold"},
        metric="roc_auc",
        graphs=_molecules("binary", "HIV_active"),
    ),
    "Peptides-func": _long_range(
        "Peptides-func",
        "ap",
        _PEPTIDES,
        variant=Entry("peptides", "peptides-functional", metric="ap", graphs=_PEPTIDES),
    ),
    "Peptides-struct": _long_range("Peptides-struct", "mae", _molecules("regression")),
    "PascalVOC-SP": _long_range("PascalVOC-SP", "macro_f1", Graphs("node")),
    **{n: _named("GNNBenchmarkDataset", n, n, graphs=Graphs()) for n in ("MNIST", "CIFAR10")},
    **{
        n: _named("GNNBenchmarkDataset", n, n, metric="balanced_accuracy", graphs=Graphs("node"))
        for n in ("PATTERN", "CLUSTER")
    },
    "MalNet-Tiny": Entry("MalNetTiny", "MalNetTiny/raw", graphs=Graphs()),
    "MRD": Entry("reviews", "mrd", split=_RANDOM, metric="r2", graphs=Graphs(kind="regression")),
    "20News": Entry("newsgroups", "20news", graphs=Graphs()),
    **{f"Cycles{length}": _cycles(length) for length in (3, 4, 5)},
    **{
        f"TreeNeighborsMatch{depth}": Entry("trees", "", {"depth": depth}, graphs=Graphs("node"))
        for depth in range(2, 8)
    },
}


def find_name(name: str) -> str | None:
    """Return the catalogue's spelling of a benchmark's name."""
    return next((known for known in CATALOGUE if _plain(known) == _plain(name)), None)


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.casefold())
