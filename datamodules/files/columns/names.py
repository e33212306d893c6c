"""What a column's name says, however it is spelled and whatever marks a database has put on it."""

import json
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from datamodules.files.tables.table import Table, key, keys

# Neo4j and Neptune put a type or a role after a colon: `age:int`, `personId:ID(Person)`.
_TYPE = re.compile(
    r"(?i):(string|char|bool(ean)?|byte|short|int(eger)?|long|float|double|date(time)?)"
    r"(\[\])?(\(\w+\))?(\[\])?$"
)
_ROLE = re.compile(r":((START_|END_)?ID|LABEL|TYPE)(\(.*\))?(\{.*\})?$")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(r"[^\W\d_]+|\d+")
# What YAML reads as the text that it is.
_BARE = re.compile(r"(?i)(?!(null|true|false|yes|no|on|off)$)[^\W\d][\w ./-]*")


def words(name: str) -> str:
    """Return a name as lower-case words.

    `userId`, `USER_ID` and `user id:string` give `user id`, `node1` gives `node 1`, `~from` gives
    `from`, and `buyer:START_ID(Person)` gives `start id`.
    """
    name = role[1] if (role := _ROLE.search(name)) else _TYPE.sub("", name)
    return " ".join(_WORD.findall(_HUMP.sub(" ", name))).casefold()


def plain(text: str) -> str:
    """Drop differences of case, and of how an accent or a letter's width is encoded."""
    return unicodedata.normalize("NFKC", text).casefold()


def free_columns(table: Table, taken: Iterable[str]) -> list[str]:
    """Return the columns that are not `taken`, and whose name no other has."""
    others = keys(taken)
    return [name for name, n in Counter(table.header).items() if n == 1 and key(name) not in others]


def as_flag(names: Sequence[str]) -> str:
    """Return names as the value of an option that takes a list, ready to paste into a shell."""
    items = (
        name if _BARE.fullmatch(name) else json.dumps(name, ensure_ascii=False) for name in names
    )
    return shlex.quote(f"[{', '.join(items)}]")
