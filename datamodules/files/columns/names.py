"""What a column's name says, however it is spelled and whatever marks a database has put on it."""

import json
import re
import shlex
import unicodedata
from collections.abc import Sequence

from datamodules.files.tables.table import TYPED

# Neo4j and Neptune put a role after a colon, as in `personId:ID(Person)`.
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
    name = role[1] if (role := _ROLE.search(name)) else TYPED.sub("", name)
    return " ".join(_WORD.findall(_HUMP.sub(" ", name))).casefold()


def plain(text: str) -> str:
    """Drop differences of case, and of how an accent or a letter's width is encoded."""
    return unicodedata.normalize("NFKC", text).casefold()


def as_flag(names: Sequence[str]) -> str:
    """Return names as the value of an option that takes a list, ready to paste into a shell."""
    items = (n if _BARE.fullmatch(n) else json.dumps(n, ensure_ascii=False) for n in names)
    return shlex.quote(f"[{', '.join(items)}]")
