"""The benchmarks that are known by name: where each lives, and its usual protocol."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from datamodules.chemistry.codes import ATOM_CATEGORIES, BOND_CATEGORIES
from datamodules.spec import Level, TargetKind

Scaling = Literal["binary", "none", "rows", "columns"]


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
        url: Where to download a set that is one file, in a folder that others may share.
    """

    reader: str
    folder: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    split: str = "0"
    metric: str = "accuracy"
    scaling: Scaling = "none"
    graphs: Graphs | None = None
    variant: "Entry | None" = None
    url: str = ""

    @property
    def files(self) -> str:
        """The pattern that its files' names match."""
        return self.url.rpartition("/")[2] or "*"


Entries = dict[str, Entry]


def _pyg(reader: str, *names: str, at: Callable[[str], str] = str, **protocol: Any) -> Entries:
    """The sets of one PyG class. `at` turns a set's name into that of its folder."""
    return {n: Entry(reader, f"{reader}/{at(n)}/raw", {"name": n}, **protocol) for n in names}


def _table(loader: str, split: str) -> Entry:
    return Entry("sklearn", arguments={"loader": loader}, split=split, scaling="columns")


def _ogb(reader: str, folder: str, name: str, split: str, **protocol: Any) -> Entry:
    return Entry(reader, f"ogb/{folder}", {"name": name, "split": split}, **protocol)


def _molecules(kind: TargetKind, *targets: str) -> Graphs:
    return Graphs("graph", kind, ATOM_CATEGORIES, BOND_CATEGORIES, targets)


def _molecule_net(name: str, kind: TargetKind, target: str) -> Entries:
    split, metric = ("80/10/10", "rmse") if kind == "regression" else ("scaffold", "roc_auc")
    graphs = _molecules(kind, target)
    return _pyg("MoleculeNet", name, at=str.lower, split=split, metric=metric, graphs=graphs)


def _cycles(length: int) -> Entry:
    graphs = Graphs("node", "regression", targets=(f"cycles{length}",))
    return Entry("cycles", arguments={"length": length}, metric="normalised_mae", graphs=graphs)


def _twitch(language: str) -> Entry:
    about = {"name": language, "id": "new_id", "label": "mature", "features": 3170}
    return Entry("social", f"twitch/{language}", about, _RANDOM, "roc_auc")


def _filtered(name: str) -> Entry:
    shelf = "https://github.com/yandex-research/heterophilous-graphs/raw/main/data"
    return Entry("filtered", "wikipedia_filtered", url=f"{shelf}/{name.lower()}_filtered.npz")


_RANDOM = "60/20/20"
_TWITCH = {"DE": "DE", "EN": "ENGB", "ES": "ES", "FR": "FR", "PT": "PTBR", "RU": "RU"}
_DEEZER = {"name": "deezer_europe", "id": "id", "label": "target", "features": 31241}
_PEPTIDES, _HIV = _molecules("multilabel"), _molecules("binary", "HIV_active")
_DESCRIBED = _molecules("regression")
_PEPTIDES_TABLE = Entry("peptides", "peptides-functional", metric="ap", graphs=_PEPTIDES)
_ZINC = Graphs("graph", "regression", (28,), (4,), ("penalised_logp",))
_CAPPED_DEGREES = Graphs(node_categories=(401,))
_heterophilous = partial(
    _pyg, "HeterophilousGraphDataset", at=lambda name: name.lower().replace("-", "_")
)
_long_range = partial(_pyg, "LRGBDataset", at=str.lower)
_gnn_benchmark = partial(_pyg, "GNNBenchmarkDataset")

CATALOGUE: Entries = {
    "Wine": _table("load_wine", "10/20"),
    "Cancer": _table("load_breast_cancer", "10/20"),
    "Digits": _table("load_digits", "50/100"),
    **_pyg("Planetoid", "Cora", "CiteSeer", "PubMed", scaling="rows"),
    **_pyg("WebKB", "Cornell", "Texas", "Wisconsin", at=str.lower),
    "Actor": Entry("Actor", "Actor/raw"),
    **_pyg("WikipediaNetwork", "Chameleon", "Squirrel", at=lambda name: f"{name.lower()}/geom_gcn"),
    **{f"{name}-filtered": _filtered(name) for name in ("Chameleon", "Squirrel")},
    **_pyg("Amazon", "Computers", "Photo", split=_RANDOM),
    **_pyg("Coauthor", "Physics", split=_RANDOM),
    **_pyg("AttributedGraphDataset", "BlogCatalog", at=str.lower, split=_RANDOM),
    "Flickr-small": _pyg("AttributedGraphDataset", "Flickr", at=str.lower, split=_RANDOM)["Flickr"],
    "Flickr": Entry("Flickr", "Flickr/raw"),
    "WikiCS": Entry("WikiCS", "WikiCS/raw", {"is_undirected": False}),
    "CoraFull": Entry("CoraFull", "CoraFull/cora/raw", split=_RANDOM),
    **_heterophilous("Roman-empire", "Amazon-ratings"),
    **_heterophilous("Minesweeper", "Tolokers", "Questions", metric="roc_auc"),
    "Deezer": Entry("social", "deezer_europe", _DEEZER, "50/25/25"),
    **{f"Twitch-{name}": _twitch(language) for name, language in _TWITCH.items()},
    **{
        n: Entry("citations", "citation_shift", {"name": n.lower()}, _RANDOM)
        for n in ("ACMv9", "DBLPv7", "Citationv1")
    },
    "ogbl-collab": _ogb("ogb_links", "ogbl_collab", "collab", "time", metric="hits@50"),
    "ogbn-arxiv": _ogb("ogb", "ogbn_arxiv", "arxiv", "time"),
    "ogbn-products": _ogb("ogb", "ogbn_products", "products", "sales_ranking"),
    **_pyg("TUDataset", "MUTAG", "PROTEINS", "ENZYMES", "IMDB-BINARY", "DD", graphs=Graphs()),
    **_pyg("TUDataset", "COLLAB", "REDDIT-MULTI-5K", "REDDIT-MULTI-12K", graphs=_CAPPED_DEGREES),
    "ZINC": Entry("ZINC", "ZINC/raw", {"subset": True}, metric="mae", graphs=_ZINC),
    "ZINC-full": Entry("ZINC", "ZINC/raw", {"subset": False}, metric="mae", graphs=_ZINC),
    **_molecule_net("ESOL", "regression", "measured log solubility in mols per litre"),
    **_molecule_net("FreeSolv", "regression", "expt"),
    **_molecule_net("BBBP", "binary", "p_np"),
    **_molecule_net("HIV", "binary", "HIV_active"),
    "ogbg-molhiv": _ogb("ogb", "ogbg_molhiv", "hiv", "scaffold", metric="roc_auc", graphs=_HIV),
    "HIV-descriptors": Entry("descriptors", split="98/1/1", metric="r2", graphs=_DESCRIBED),
    **_long_range("Peptides-func", metric="ap", graphs=_PEPTIDES, variant=_PEPTIDES_TABLE),
    **_long_range("Peptides-struct", metric="mae", graphs=_molecules("regression")),
    **_long_range("PascalVOC-SP", metric="macro_f1", graphs=Graphs("node")),
    **_gnn_benchmark("MNIST", "CIFAR10", graphs=Graphs()),
    **_gnn_benchmark("PATTERN", "CLUSTER", metric="balanced_accuracy", graphs=Graphs("node")),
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
