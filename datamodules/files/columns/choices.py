"""What the user has said of the columns, checked against the data and against a fitted model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from datamodules.errors import require, suggest
from datamodules.files.columns.class_names import meaning
from datamodules.files.columns.names import as_flag
from datamodules.files.columns.numbers import NUMBER
from datamodules.files.columns.vectors import whole_name
from datamodules.files.encoders.features import Encoding
from datamodules.files.tables.cells import key

_DROPPED = "left out, as asked"
# The key by which each role's encoding is known.
_MARKS = {"numbers": "fill", "categories": "categories", "text": "width"}


@dataclass(frozen=True)
class Choices:
    """The options that give columns their roles.

    Attributes:
        drop, numeric, categorical, text: Columns to leave out, or to read so whatever they hold.
        text_model: Embeds text, in place of TF-IDF.
        missing: Cells that mean "not known".
    """

    drop: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    text_model: str | None = None
    missing: Sequence[str] | None = None

    @property
    def roles(self) -> list[tuple[str, str]]:
        """Each named column, with its role."""
        asked = {"numbers": self.numeric, "categories": self.categorical, "text": self.text}
        asked[_DROPPED] = self.drop
        return [(name, role) for role, names in asked.items() for name in names]

    def role_of(self, column: str) -> str | None:
        """What is asked for a column, or for the vector that it is an entry of."""
        return self._asked.get(key(column)) or self._asked.get(key(whole_name(column)))

    @cached_property
    def _asked(self) -> dict[str, str]:
        return {key(name): role for name, role in self.roles}

    @property
    def gaps(self) -> list[str]:
        """The words of `missing`. A number that marks a target's gaps may be a feature's value."""
        return sorted({meaning(word) for word in self.missing or () if not NUMBER.fullmatch(word)})

    def dropping(self, names: Sequence[str]) -> str:
        """The flag that leaves these columns out as well."""
        return f"--data.drop {as_flag(list(dict.fromkeys([*self.drop, *names])))}"

    def check(self, header: Sequence[str], fitted: Mapping[str, Encoding] | None) -> None:
        """Refuse names of no column, and other features than those that a model was `fitted` on."""
        named = [key(name) for name, _ in self.roles]
        present = {key(own) for name in header for own in (name, whole_name(name))} if named else ()
        used = {whole_name(name): encoding for name, encoding in (fitted or {}).items()}
        for name, role in self.roles:
            require(named.count(key(name)) == 1, f"Column {name!r} is given two roles.")
            if fitted is None:
                found = key(name) in present or key(whole_name(name)) in present
                require(found, f"The data has no column {name!r}. {suggest(name, header)}")
            elif (encoding := fitted.get(key(name)) or used.get(key(name))) is not None:
                require(
                    role != _DROPPED, f"This model was fitted on {name}, so it cannot be dropped."
                )
                require(_MARKS[role] in encoding, f"This model was not fitted on {name} as {role}.")
