"""The options that say how a user's tables are read."""

from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

from pandas import Series
from pandas.api.types import is_list_like

from datamodules.errors import require
from datamodules.files.columns.class_names import gap_words
from datamodules.files.columns.names import as_flag
from datamodules.files.columns.numbers import NUMBER
from datamodules.files.columns.targets import read_labels
from datamodules.files.columns.vectors import whole_name
from datamodules.files.tables.table import Table, key
from datamodules.options import Options, option
from datamodules.spec import Spec, TargetKind

Names = str | list[str] | None
Structure = Literal["none", "degrees", "positions"]
UnknownNodes = Literal["refuse", "drop", "add"]
DROPPED = "left out, as asked"
_LISTS = ("target", "drop", "numeric", "categorical", "text")


def as_list(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _as_names(given: Any) -> Any:
    """A DataFrame's columns may be named by numbers, and come in an index or a set."""
    if is_list_like(given):
        return [_as_names(name) for name in given]
    return str(given) if isinstance(given, Integral) and not isinstance(given, bool) else given


class TableOptions(Options):
    """What every source that reads a table takes."""

    target: Names = option(None)
    """The column or columns to predict. A blank cell is unlabelled. Defaults to a column named
    `label`, `target`, `class` or `y`. A column of the edges makes each link's value the target.
    When links are predicted, a column of the nodes is only left out."""
    target_kind: TargetKind | None = None
    """What the target holds. By default its name and its values decide."""
    id_column: str | None = None
    """The column of ids. Defaults to one named `id` or the like, the one that holds the edges' ids,
    or a DataFrame's named index. Without one, the ids are row numbers from 0."""
    split_column: str | None = None
    """A column of `train`, `val`, `test` or blank, or one of the parts' masks. Defaults to the
    column that holds those words, or to masks that are named like `train_mask`."""
    missing: str | int | float | list[str | int | float | None] | None = option(
        None, cli_type=str | list[str | float | None] | None
    )
    """The cells that mark a target or a number as not known, such as `[NA]`. With `[]`, such a word
    in the target is a class."""

    def __post_init__(self) -> None:
        own = vars(self)
        for name in [name for name in own if name in _LISTS or name.endswith("_column")]:
            require(not isinstance(own[name], Series), f"{name} takes a column's name, not cells.")
            own[name] = _as_names(own[name])
        super().__post_init__()

    @property
    def targets(self) -> list[str]:
        return as_list(self.target)

    @property
    def missing_cells(self) -> list[str] | None:
        """`missing` as text, since YAML has made a number of `[-1]` and None of `[null]`."""
        if self.missing is None:
            return None
        cells = self.missing if isinstance(self.missing, list) else [self.missing]
        return ["null" if cell is None else str(cell) for cell in cells]

    def read_labels(self, table: Table, spec: Spec | None) -> dict[str, Any]:
        return read_labels(table, self.targets, self.target_kind, spec, self.missing_cells)


class ColumnOptions(TableOptions):
    """For a source whose columns can be features."""

    numeric: Names = option(None)
    """The columns to read as numbers, such as a temperature. No other is used unasked."""
    categorical: Names = option(None)
    """The columns to read as categories, such as a solvent's name."""

    @property
    def roles(self) -> list[tuple[str, str]]:
        """Each column that is named as a feature or as dropped, with that role."""
        asked = {"numbers": self.numeric, "categories": self.categorical}
        return [(name, role) for role, names in asked.items() for name in as_list(names)]

    @cached_property
    def named(self) -> dict[str, str]:
        """The `roles`, by the keys of the columns' names."""
        return {key(name): role for name, role in self.roles}

    def role_of(self, column: str) -> str | None:
        """What is asked for a column, or for the vector that it is an entry of."""
        return self.named.get(key(column)) or self.named.get(key(whole_name(column)))

    @property
    def gaps(self) -> list[str]:
        """The words of `missing`. A number that marks a target's gaps may be a feature's value."""
        return sorted(gap_words([w for w in self.missing_cells or () if not NUMBER.fullmatch(w)]))

    @property
    def text_model_name(self) -> str | None:
        return None

    def flag(self, name: str, columns: Sequence[str]) -> str:
        """The flag that adds these columns to the option `name`."""
        columns = list(dict.fromkeys([*as_list(getattr(self, name)), *columns]))
        return f"--data.{name} {as_flag(columns)}"

    def how_to_drop(self, columns: Sequence[str]) -> str:
        """The words that follow "leave it out"."""
        return "of --data.numeric and --data.categorical"


class GraphOptions(ColumnOptions):
    """How the tables of nodes, edges and graphs are joined, and what their columns become."""

    graph_column: str | None = None
    """For many graphs, the column that says which one a row belongs to. Defaults to `graph` or
    `graph_id`."""
    source_column: str | None = None
    """Where an edge starts. Defaults to `source`, `from`, `src` or the like, or the first."""
    target_column: str | None = None
    """Where an edge ends. Defaults to `target`, `to`, `dst` or the like, or the second."""
    weight_column: str | None = None
    """The edges' weights, which are above 0. Defaults to `weight` or, without a header, to a third
    column of positive numbers."""
    link_column: str | None = None
    """A column of the edges that is 1 for a link and 0 for a pair that is none."""
    bipartite: bool | None = None
    """Whether an edge's ends are two kinds of node, such as users and items, each with its own ids.
    By default the columns' names and contents decide. If true, links are scored by ranking."""
    time_column: str | None = None
    """For a split by time, the column of numbers or dates. Defaults to one named `time`, `date` or
    the like, or the one that holds dates."""
    day_first: bool | None = None
    """Whether 01/02/2024 is the 1st of February. Needed only if no date in the column shows it."""
    time_cut: Literal["global", "source"] | None = None
    """Whether a split by time cuts all links at once, or each source's own. Defaults to `source`
    for links between two kinds of node, and otherwise to `global`."""
    drop: Names = option(None)
    """The columns to leave out."""
    numeric: Names = option(None)
    """The columns to read as numbers, even if they seem to be ids or a copy of the target."""
    categorical: Names = option(None)
    """The columns to read as categories, even if they are numbers."""
    text: Names = option(None)
    """The columns to read as free text."""
    text_model: str | None = None
    """A sentence-transformers model, by its Hugging Face name or its folder, that embeds free text
    in place of TF-IDF. Needs the `text` extra."""
    structure: Structure | None = None
    """Features from the edges. `degrees` is a node's one-hot degree, up to 63. `positions` adds 128
    numbers that nearby nodes share, and that belong to one graph. By default, only nodes without
    features get any: `positions` in one graph, and `degrees` in many."""
    unknown_nodes: UnknownNodes = "refuse"
    """What to do if an edge's end is not in `nodes`: `refuse` the data, `drop` the edge, or `add`
    the node, without features or a label."""

    @property
    def roles(self) -> list[tuple[str, str]]:
        others = {"text": self.text, DROPPED: self.drop}.items()
        return super().roles + [(name, role) for role, names in others for name in as_list(names)]

    @property
    def text_model_name(self) -> str | None:
        """`text_model`, as an absolute path if it is a folder."""
        is_folder = self.text_model and (folder := Path(self.text_model).expanduser()).is_dir()
        return str(folder.absolute()) if is_folder else self.text_model or None

    def how_to_drop(self, columns: Sequence[str]) -> str:
        return f"with {self.flag('drop', columns)}" if columns else "with --data.drop"


class TextOptions(Options):
    """How documents are cut into words, and which are known. A fitted model keeps its own."""

    vectors: str | Path | None = None
    """A text file of word vectors in GloVe's format, which stay frozen. Without it, they are
    learned. Only `fit` reads it."""
    max_tokens: int | None = option(None, at_least=1)
    """A document ends after so many tokens, by default 1,000. Time grows with the square of its
    length."""
    min_count: int | None = option(None, at_least=1)
    """How often a word must occur in the training documents to be known. Defaults to once per
    100,000 tokens, but between 2 and 10. Unless it is 1, a word must be in two texts."""
    max_words: int | None = option(None, at_least=1)
    """The most words to know, by default 10,000."""

    def files(self) -> dict[str, Path]:
        return {"vectors": Path(self.vectors).expanduser().absolute()} if self.vectors else {}
