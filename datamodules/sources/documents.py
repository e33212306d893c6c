"""A user's documents: a table with a column of text, or a folder of files."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from datamodules.base import GraphDataModule
from datamodules.errors import require, some
from datamodules.files.columns import roles
from datamodules.files.columns.item_table import read_items, unless_fitted
from datamodules.files.encoders.words import TextOptions, from_texts, tokenise
from datamodules.files.formats.text_folders import read_document, read_folder
from datamodules.files.tables import Table, as_input, footers, read_table
from datamodules.files.tables.cells import key
from datamodules.graph import GraphCollection
from datamodules.spec import Spec, TargetKind

_IDS = ("id", "doc_id", "document_id", "text_id", "review_id")
_TEXTS = ("text", "document", "review", "body", "content", "sentence", "message", "comment")
_SAMPLE = 200


class Documents(GraphDataModule):
    """Texts, each a graph with one node per token. IDGL learns their edges.

    Args:
        path: A table with a header and a document in each row, or a folder that has a sub-folder
            of text files for each class.
        target: The column or columns to predict. Defaults to a column named `label`, `target`,
            `class` or `y`.
        text_column: Defaults to a column named `text`, `review` or the like, or else to the one
            with by far the most words.
        id_column: The column of ids. Defaults to `id`; without one, ids are row numbers.
        split_column: A column of train, val, test or blank. Defaults to the one that holds those.
        target_kind: Overrides what the target's values suggest.
        missing: Words that mean that a target is unknown, such as `[NA]`. With `[]`, none does.
        vectors: A text file of word vectors in GloVe's format, which stay frozen. Without it, they
            are learned. Only `fit` reads it.
        max_tokens: A document ends after so many tokens. Defaults to 1,000.
        min_count: How often a word must occur in the training documents to be known. Defaults to
            once per 100,000 training tokens, but between 2 and 10, and in two different texts.
        max_words: The most words to know. Defaults to 10,000.
        **options: The options of `GraphDataModule`.
    """

    def __init__(
        self,
        path: str | Path,
        target: str | list[str] | None = None,
        *,
        text_column: str | None = None,
        id_column: str | None = None,
        split_column: str | None = None,
        target_kind: TargetKind | None = None,
        missing: roles.Gaps = None,
        vectors: str | Path | None = None,
        max_tokens: int | None = None,
        min_count: int | None = None,
        max_words: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        require(not self._directed, "directed does not apply: documents have no edges.")
        self._path, self._targets = as_input(path, "documents"), roles.as_list(target)
        self.tables = {"path": self._path}
        self._columns = {
            "text_column": text_column,
            "id_column": id_column,
            "split_column": split_column,
        }
        self._target_kind, self._missing = target_kind, roles.as_missing(missing)
        file = None if vectors is None else Path(vectors).expanduser()
        self._text = TextOptions(file, max_tokens, min_count, max_words)

    def input_files(self) -> dict[str, Path]:
        own = {"path": self._path.absolute()} if isinstance(self._path, Path) else {}
        return super().input_files() | own | self._text.files()

    def read(self, spec: Spec | None) -> GraphCollection:
        require(spec is None or "tokens" in spec, "This model was not fitted on documents.")
        split = self._choose_split
        if isinstance(self._path, Path) and self._path.is_dir():
            require(
                spec or not any([self._targets, self._target_kind, *self._columns.values()]),
                f"{self._path} is a folder, whose sub-folders are the classes. Leave out target, "
                "target_kind, text_column, id_column and split_column.",
            )
            texts, fields = read_folder(
                self._path,
                spec,
                self._seed,
                partial(read_document, encoding=self._text_encoding),
                self._missing,
            )
            return from_texts(texts, fields["ids"].__getitem__, self._text, spec, split, **fields)
        table = read_table(self._path, encoding=self._text_encoding)
        table.require_rows()
        fields = self._describe(table, spec)
        return from_texts(
            table.column(fields["encoding"]["text_column"]),
            lambda row: f"{table.path}, {table.place(row)}",
            self._text,
            spec,
            split,
            **fields,
        )

    def _describe(self, table: Table, spec: Spec | None) -> dict[str, Any]:
        """Find the columns' roles, and return the fields of `GraphData` that follow from them."""
        fitted = {} if spec is None else spec["encoding"]
        text_column, id_column, split_column = self._columns.values()
        text_column = unless_fitted(text_column, fitted.get("text_column"))
        labels = roles.read_labels(table, self._targets, self._target_kind, spec, self._missing)
        targets = labels["targets"]
        if text_column is None:
            taken = [*targets, id_column or "id", split_column or "split", *_IDS]
            name = _find_text(table, taken, fitted.get("text_column"))
        else:
            name = table.name(text_column)
        require(
            key(name) not in roles.folded(targets),
            f"Column {name!r} cannot be both the text and the target.",
        )
        if spec is None or "new_target" in spec:
            footers.refuse_summaries(table, lambda row: len(tokenise(table.cell(name, row))) > 2)
        fields = read_items(
            table,
            name,
            "text",
            labels,
            spec,
            id_column=id_column,
            usual_ids=_IDS,
            split_column=split_column,
            missing=self._missing,
        )
        fields["encoding"]["text_column"] = name
        return fields


def _find_text(table: Table, taken: Sequence[str], fitted: str | None) -> str:
    if fitted is not None and (name := table.find(fitted)) is not None:
        return name
    others = [name for name in table.header if key(name) not in roles.folded(taken)]
    words = {name: _wordiness(table.column(name)) for name in others}
    # A column named `review` may hold its number, and one named `comment` may be a side note.
    longest = max(words.values(), default=0)
    named = [n for n in others if key(n) in _TEXTS and words[n] > longest / 10]
    fitting = named if len(named) == 1 else [n for n in others if words[n] > longest / 2]
    require(
        len(fitting) == 1,
        f"{table.path}: "
        + (f"{some(fitting)} could each hold" if fitting else "no column holds")
        + f" the text. Name it with --data.text_column; the columns are {some(table.header, 30)}.",
    )
    return fitting[0]


def _wordiness(cells: Sequence[str]) -> int:
    """Count the tokens that are not numbers, in a sample of the rows."""
    sample = cells[:: max(1, len(cells) // _SAMPLE)]
    return sum(not word.isdecimal() for cell in sample for word in tokenise(cell))
