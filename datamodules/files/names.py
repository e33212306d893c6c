"""What a column's name says, however it is spelled and whatever marks a database has put on it."""

import re

# Neo4j and Neptune put a type or a role after a colon: `age:int`, `personId:ID(Person)`.
_TYPE = re.compile(
    r"(?i):(string|char|bool(ean)?|byte|short|int(eger)?|long|float|double|date(time)?)"
    r"(\[\])?(\(\w+\))?(\[\])?$"
)
_ROLE = re.compile(r":((START_|END_)?ID|LABEL|TYPE)(\(.*\))?(\{.*\})?$")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(r"[^\W\d_]+|\d+")


def words(name: str) -> str:
    """Return a name as lower-case words.

    `userId`, `USER_ID` and `user id:string` give `user id`, `node1` gives `node 1`, `~from` gives
    `from`, and `buyer:START_ID(Person)` gives `start id`.
    """
    name = role[1] if (role := _ROLE.search(name)) else _TYPE.sub("", name)
    return " ".join(_WORD.findall(_HUMP.sub(" ", name))).casefold()
