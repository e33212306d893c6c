"""The options that every source takes."""

from datamodules.errors import require
from datamodules.files.tables import Frame, TableInput
from datamodules.files.tables.opening import check_encoding
from datamodules.options import Options, option
from datamodules.spec import Level


class DataOptions(Options):
    """The options of `GraphDataModule`. A source's own options extend them."""

    task: Level | None = None
    """What to predict for. Defaults to what the data has labels for; `link` needs no labels."""
    split: int | TableInput | Frame | None = option(None, cli_type=int | str | None)
    """Which items train, validate and test; by default, the data's usual split. A number is one of
    its standard splits, and `public` is 0. `60/20/20` draws these shares, stratified by class.
    `random` is 60/20/20 of a graph's nodes, 80/10/10 of a collection's graphs, or 80/5/15 of the
    links. `10/20` draws so many training and validation items, and tests on the rest. `fold:3/10`
    tests on fold 3 of 10, counted from 0, and validates on the next. `scaffold` or
    `scaffold:70/15/15` keeps molecules of one scaffold together. `time` or `time:70/10/20` trains
    on the earliest rows of `GraphFiles`, and tests on the latest. A file or a DataFrame of
    `id,split` marks each item as `train`, `val`, `test` or blank."""
    metric: str | None = None
    """The score that is printed, stored and ranked by, such as `roc_auc`. It also selects the
    checkpoint, unless the model names another. Defaults to one that suits the target."""
    batch_size: int | None = option(None, at_least=1)
    """Graphs, edges, parts or target nodes per step. Defaults to the model's choice, or else to 32
    graphs, all edges, 1 part or 1,024 nodes. A model that takes one graph whole refuses it, unless
    `num_parts` or `num_neighbors` is given."""
    num_parts: int | None = option(None, at_least=2)
    """Cut a single graph into so many parts with METIS, and take `batch_size` of them in each step.
    Needs the `partition` extra."""
    num_neighbors: list[int] | None = None
    """In each step, take some of a single graph's targets and a sample of their surroundings: so
    many neighbours of a node for each hop, as in `[15,10]`, or -1 for all."""
    directed: bool | None = None
    """Keep each edge from source to target only, or predict a → b apart from b → a. Defaults to
    what a fitted model had; otherwise edges go both ways."""
    seed: int | None = option(None, at_least=0, below=2**32)
    """Seeds random splits, the order of batches and edge attacks. Defaults to what a fitted model
    had, or else to the run's seed."""
    delete_edges: float = option(0.0, at_least=0, at_most=1)
    """Drop each undirected edge with this probability."""
    add_edges: float = option(0.0, at_least=0, at_most=1)
    """Link each unlinked pair of nodes with this probability, up to 50 million new edges."""
    text_encoding: str | None = None
    """The encoding of text files, such as `cp1252` or `utf-16`. Defaults to UTF-8."""
    allow_drift: bool = False
    """Serve a fitted model data that is unlike its training data, with a warning."""

    @property
    def attacks(self) -> bool:
        """Whether edges are deleted or added at random."""
        return bool(self.delete_edges or self.add_edges)

    def __post_init__(self) -> None:
        numbers = type(self.split) in (float, tuple, list)
        require(not numbers, "split takes its shares as text, as in split='60/20/20'.")
        super().__post_init__()

    def check(self) -> None:
        super().check()
        check_encoding(self.text_encoding)
        for name in ("delete_edges", "add_edges"):
            attacked = getattr(self, name)
            require(not (attacked and self.directed), f"{name} works on undirected graphs only.")
        counts = self.num_neighbors
        require(
            self.num_parts is None or counts is None,
            "Give either num_parts or num_neighbors, and set the other to null.",
        )
        require(
            counts is None or (counts and all(n > 0 or n == -1 for n in counts)),
            f"num_neighbors takes a count per hop, such as [15,10], or -1 for all; not {counts}.",
        )
