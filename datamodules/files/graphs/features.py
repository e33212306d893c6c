"""Choose and encode the features of the nodes', the edges' and the graphs' tables."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from datamodules.errors import UsageError, require, some, suggest
from datamodules.files.columns import vectors
from datamodules.files.encoders import drift
from datamodules.files.encoders.feature_choice import FeatureChoice, refuse_faults
from datamodules.files.encoders.features import encode_features
from datamodules.files.options import DROPPED, ColumnOptions
from datamodules.files.tables.table import Table, key

KEYS = {"nodes": "columns", "graphs": "graph_columns", "edges": "edge_columns"}
"""Where a spec's encoding has each table's features."""
# The key by which each role's encoding is known.
_MARKS = {"numbers": "fill", "categories": "categories", "text": "width"}


class TableFeatures:
    """The encodings of all the tables' columns: a `fitted` model's, or else those adopted.

    Attributes:
        tables: By role. Each comes to have a column for each entry of its vectors.
        fitted: The encoding of each column that a fitted model reads, by the key of its name.
    """

    def __init__(
        self,
        tables: dict[str, Table],
        options: ColumnOptions,
        fitted: Mapping[str, Any] | None,
        keys: Mapping[str, str] = KEYS,
    ) -> None:
        self.tables, self._options, self._is_fitted = tables, options, fitted is not None
        self.encodings = {role: (fitted or {}).get(name, []) for role, name in keys.items()}
        self.fitted = {key(e["name"]): e for own in self.encodings.values() for e in own}
        self._check_roles()
        if self._is_fitted and (model := options.text_model_name):
            require(self._uses_text_model, "This model was fitted without a text_model.")
            # The model may have moved; its embeddings are checked to be the same.
            for role, own in self.encodings.items():
                self.encodings[role] = [e | {"model": model} if "model" in e else e for e in own]

    @property
    def _uses_text_model(self) -> bool:
        return any("model" in encoding for own in self.encodings.values() for encoding in own)

    def _check_roles(self) -> None:
        """Refuse options that name no column, or that ask a fitted model for other features."""
        header = [name for table in self.tables.values() for name in table.header]
        named = [key(name) for name, _ in self._options.roles]
        present = {key(own) for name in header for own in (name, vectors.whole_name(name))}
        used = {vectors.whole_name(name): e for name, e in self.fitted.items()} | self.fitted
        for name, role in self._options.roles:
            require(named.count(key(name)) == 1, f"Column {name!r} is given two roles.")
            if not self._is_fitted:
                found = key(name) in present or key(vectors.whole_name(name)) in present
                require(found, f"The data has no column {name!r}. {suggest(name, header)}")
            elif (encoding := used.get(key(name))) is not None:
                if role == DROPPED:
                    raise UsageError(f"This model was fitted on {name}, so it cannot be dropped.")
                require(_MARKS[role] in encoding, f"This model was not fitted on {name} as {role}.")

    def adopt(self, choices: Mapping[str, FeatureChoice]) -> None:
        """Take what was chosen for each table, in a first fit."""
        refuse_faults(choices.values(), self._options)
        for role, choice in choices.items():
            table, self.encodings[role] = choice.table, choice.encodings
            if len(table) != len(self.tables[role]):  # it was chosen on the earlier rows
                table = vectors.as_fitted(self.tables[role], (e["name"] for e in choice.encodings))
            self.tables[role] = table
        require(
            self._uses_text_model or not self._options.text_model_name,
            "text_model has no free text to embed. Name the column with --data.text.",
        )

    def encode(self) -> dict[str, Tensor]:
        """Return [R, D] for each table that has features."""
        for role in self.tables.keys() & self.encodings.keys() if self._is_fitted else ():
            read = (encoding["name"] for encoding in self.encodings[role])
            self.tables[role] = vectors.as_fitted(self.tables[role], read)
        blocks = {}
        for role in filter(self.encodings.get, self.encodings):
            names = some(encoding["name"] for encoding in self.encodings[role])
            given = role in self.tables and self.tables[role].header
            require(given, f"This model reads the columns {names}. Give them in --data.{role}.")
            blocks[role] = encode_features(self.tables[role], self.encodings[role])
        return blocks

    def compare_with_training(self, blocks: Mapping[str, Tensor], record: bool) -> list[str]:
        """Return how the columns have drifted. With `record`, they become the training data."""
        sentences = []
        for role, x in blocks.items():
            if self._is_fitted:
                sentences += drift.check(self.tables[role], self.encodings[role], x)
            if record:
                self.encodings[role] = drift.record(self.tables[role], self.encodings[role], x)
        return sentences
