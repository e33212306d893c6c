"""A user's documents: a table with a column of text, or a folder of files."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from datamodules.base import GraphDataModule
from datamodules.data_options import DataOptions
from datamodules.errors import require, some
from datamodules.files.columns.targets import fixing_target
from datamodules.files.formats.text_folders import read_document, read_folder
from datamodules.files.graphs.documents import from_texts, tokenise
from datamodules.files.graphs.item_table import read_items, unless_fitted
from datamodules.files.options import TableOptions, TextOptions
from datamodules.files.tables import Frame, Table, TableInput, as_input, read_table, totals
from datamodules.files.tables.table import key, keys
from datamodules.graph import GraphCollection
from datamodules.options import REQUIRED, option
from datamodules.spec import Spec

_IDS = ("id", "doc_id", "document_id", "text_id", "review_id")
_TEXTS = ("text", "document", "review", "body", "content", "sentence", "message", "comment")


class DocumentsOptions(TableOptions, TextOptions, DataOptions):
    positional = ("path", "target")

    path: TableInput | Frame = option(REQUIRED, cli_type=str | Path)
    """A table with a header and a document in each row, as a file or a DataFrame; or a folder that
    has a sub-folder of text files for each class."""
    text_column: str | None = None
    """The column of documents. Defaults to one named `text`, `review` or the like, or else to the
    one with by far the most words."""

    def __post_init__(self) -> None:
        vars(self)["path"] = as_input(self.path, "documents")
        super().__post_init__()
        require(not self.directed, "directed does not apply: documents have no edges.")


class Documents(GraphDataModule):
    """Texts, each a graph with one node per token. IDGL learns their edges."""

    options: DocumentsOptions

    @property
    def tables(self) -> dict[str, Any]:
        return super().tables | {"path": self.options.path}

    def input_files(self) -> dict[str, Path]:
        return super().input_files() | self.options.files()

    def read(self, spec: Spec | None) -> GraphCollection:
        require(spec is None or "tokens" in spec, "This model was not fitted on documents.")
        options, path = self.options, self.tables["path"]
        if isinstance(path, Path) and path.is_dir():
            columns = options.text_column, options.id_column, options.split_column
            require(
                spec or not any([options.target, options.target_kind, *columns]),
                f"{path} is a folder, whose sub-folders are the classes. Leave out target, "
                "target_kind, text_column, id_column and split_column.",
            )
            read = partial(read_document, encoding=options.text_encoding)
            texts, fields = read_folder(path, spec, self.split_seed, read, options.missing_cells)
            place = fields["ids"].__getitem__
        else:
            table = read_table(path, encoding=options.text_encoding)
            table.require_rows()
            fields, place = self._describe(table, spec), table.where
            texts = table.column(fields["encoding"]["text_column"])
        return from_texts(texts, place, options, spec, self.choose_split, **fields)

    def _describe(self, table: Table, spec: Spec | None) -> dict[str, Any]:
        """Find the columns' roles, and return the fields of `GraphData` that follow from them."""
        options, labels = self.options, self.options.read_labels(table, spec)
        fitted = None if spec is None else spec["encoding"].get("text_column")
        if given := unless_fitted(options.text_column, fitted):
            name = table.name(given)
        else:
            named = options.id_column or "id", options.split_column or "split"
            name = table.find(fitted) or _find_text(table, [*labels["targets"], *named, *_IDS])
        require(
            key(name) not in keys(labels["targets"]),
            f"Column {name!r} cannot be both the text and the target.",
        )
        if fixing_target(spec) is None:
            totals.refuse_summaries(table, lambda row: len(tokenise(table.cell(name, row))) > 2)
        fields = read_items(table, name, "text", labels, spec, options, _IDS)
        fields["encoding"]["text_column"] = name
        return fields


def _find_text(table: Table, taken: Sequence[str]) -> str:
    others = [name for name in table.header if key(name) not in keys(taken)]
    words = {name: _wordiness(table.column(name)) for name in others}
    # A column named `review` may hold its number, and one named `comment` may be a side note.
    longest = max(words.values(), default=0)
    named = [n for n in others if key(n) in _TEXTS and words[n] > longest / 10]
    fitting = named if len(named) == 1 else [n for n in others if words[n] > longest / 2]
    said = f"{some(fitting)} could each hold" if fitting else "no column holds"
    remedy = f"Name it with --data.text_column; the columns are {some(table.header, 30)}."
    require(len(fitting) == 1, f"{table.path}: {said} the text. {remedy}")
    return fitting[0]


def _wordiness(cells: Sequence[str]) -> int:
    """Count the tokens that are not numbers, in a sample of the rows."""
    sample = cells[:: max(1, len(cells) // 200)]
    return sum(not word.isdecimal() for cell in sample for word in tokenise(cell))
