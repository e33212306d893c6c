"""What the names of an edge table's columns say of its two ends."""

import re
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from datamodules.files.columns.names import words


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _pairs(text: str) -> list[tuple[str, ...]]:
    return [tuple(pair.split("-")) for pair in text.split()]


_PLAIN = _pairs("source-target from-to src-dst")
_PLAIN += product(("source", "src", "from"), ("target", "to", "dst", "dest", "destination", "tgt"))
_DIRECTED = _pairs(
    "start-end out-in origin-destination origin-dest orig-dest source-sink src-trg von-nach "
    "quelle-ziel source-cible origen-destino"
)
_ROLES = _pairs(
    "head-tail subject-object subj-obj sender-receiver sender-recipient caller-callee payer-payee "
    "citing-cited parent-child follower-followee follower-followed follower-following rater-ratee "
    "rater-rated winner-loser home-away ego-alter"
)
_NUMBERED = _pairs("1-2 0-1 a-b u-v i-j h-t s-o left-right first-second")
_MARKS = list(dict.fromkeys([*_PLAIN, *_DIRECTED, *_ROLES, *_NUMBERED]))
_NODE = _set("node vertex v id ids key name index idx no nr number code uuid uid")
_ACTORS = _set(
    "user customer client member buyer shopper visitor viewer listener reader reviewer player "
    "student patient author actor person people account donor investor voter employee session "
    "drug compound chemical"
)
_THINGS = _set(
    "item product movie film book song track artist album article paper video game app business "
    "restaurant venue hotel store shop merchant course job recipe post page ad sku asin isbn "
    "anime tag topic group company project repo event disease protein gene"
)
# Words for another node of the same kind.
_KIN = _set(
    "friend follower followee followed following follows parent child manager boss supervisor "
    "mentor neighbor neighbour contact peer partner colleague coauthor referrer cited citing "
    "reference other related similar next previous prev trustee spouse knows trusts cites "
    "ref reports"
)
_MEASURES = _set(
    "weight rating score value amount price cost count quantity qty distance length duration "
    "time timestamp ts date datetime year month day hour lat latitude lon lng longitude port "
    "label split type kind relation relationship rel predicate interaction sign directed "
    "probability confidence similarity strength frequency age"
)
_EVENTS = _set(
    "edge link rel relation relationship row record line unnamed transaction txn tx order trip "
    "call message rating review purchase payment interaction"
)
_KNOWN = _ACTORS | _THINGS | _KIN | _EVENTS | _NODE | {mark for pair in _MARKS for mark in pair}
_GLUED = re.compile(r"(\w{2,}?)(node)?(id)?")
_GROUP = re.compile(r":(?:START_|END_)?ID\((.+)\)")

HEADER_WORDS = [
    *(form.format(m) for m in ("source", "target", "from", "to") for form in ("{}", "{}_id")),
    *("src", "dst", "node1", "node2", "node_1", "node_2"),
    *("~from", "~to", "_from", "_to", ":start_id", ":end_id"),
]
"""A row with two of these is a header."""


class Pair(NamedTuple):
    """Two columns whose names belong together."""

    ends: tuple[str, str]
    sure: bool  # nothing but the ends is called so, as with `source` and `target`
    likely: bool  # the names speak of two nodes, which `x1` and `x2` need not


def _words(name: str) -> list[str]:
    """Also part `userid` and `fromnodeid`."""
    found: list[str] = []
    for word in words(name).split():
        glued = _GLUED.fullmatch(word)
        found += filter(None, glued.groups()) if glued and glued[1] in _KNOWN else [word]
    return found


def named_pairs(header: Sequence[str]) -> list[Pair]:
    """Return the columns that are named alike but for two opposite marks, the plainest first."""
    marked: dict[str, dict[tuple[str, ...], str]] = {}
    for name in header:
        own = _words(name)
        for place, word in enumerate(own):
            marked.setdefault(word, {}).setdefault((*own[:place], *own[place + 1 :]), name)
    found = []
    for marks in _MARKS:
        starts, ends = (marked.get(mark, {}) for mark in marks)
        for rest in sorted(starts.keys() & ends.keys(), key=lambda rest: (len(rest), rest)):
            in_a_series = any(rest in marked.get(n, {}) for n in "0123" if n not in marks)
            if _MEASURES & set(rest) or (marks[1].isdigit() and in_a_series):
                continue
            names, of_nodes = (starts[rest], ends[rest]), _NODE.issuperset(rest)
            if marks in _NUMBERED:
                sure = of_nodes and bool({"node", "vertex"} & set(rest))
                likely = bool((_NODE - {"v"} | _ACTORS | _THINGS) & set(rest))
            elif marks in _DIRECTED:
                sure, likely = of_nodes and bool(rest or names[0][0] in "_:~"), bool(rest)
                likely |= marks[0].startswith(("orig", "s")) and marks[0] != "start"
            else:
                sure, likely = of_nodes and marks in _PLAIN, True
            found.append(Pair(names, sure, sure or likely))
    return found


def usual_ends(header: Sequence[str]) -> bool:
    """Whether these are surely the names of an edge table's columns."""
    return any(pair.sure for pair in named_pairs(header))


def is_measure(name: str) -> bool:
    """Whether a name is that of an edge's weight, time, type or the like."""
    own = _words(name)
    return bool(own) and (own[-1] in _MEASURES or own[0] in ("is", "has") or own[-1] == "at")


def is_own_id(name: str) -> bool:
    """Whether a name is that of the edge's own id, as `id` and `transaction_id` are."""
    own = set(_words(name)) - {"0", "t"}  # as in pandas' `Unnamed: 0` and Gremlin's `T.id`
    return own <= _EVENTS | _NODE - {"node", "vertex", "v", "name", "uid"}


def kind_of(name: str) -> str:
    """Return what a column's ids stand for: `user` for `userId`."""
    if group := _GROUP.search(name):
        return group[1].casefold()
    own = [word for word in _words(name) if word not in _NODE and not word.isdigit()]
    return " ".join(w[:-1] if w.endswith("s") and w[:-1] in _KNOWN else w for w in own)


def has_own_ids(name: str) -> bool:
    """Whether an end names its space of ids, as Neo4j's `:START_ID(User)` does."""
    return bool(_GROUP.search(name))


def are_actor_and_thing(*ends: str) -> bool:
    """Whether one end is named for someone and one for something, also as in `source_user`."""
    marks = {mark for pair in _PLAIN for mark in pair}
    kinds = {" ".join(word for word in kind_of(end).split() if word not in marks) for end in ends}
    return bool(kinds & _ACTORS and kinds & _THINGS)


def thing_comes_first(first: str, second: str) -> bool:
    """Whether the ends are named as in `film,user`."""
    return kind_of(first) in _THINGS - _ACTORS and kind_of(second) in _ACTORS - _THINGS


def is_kin(name: str) -> bool:
    return bool(_KIN & set(kind_of(name).split()))


def two_kinds(first: str, second: str) -> bool | None:
    """Whether two ends are named for different kinds of node, or None if the names do not say."""
    kinds = kind_of(first), kind_of(second)
    if all(map(has_own_ids, (first, second))):
        return kinds[0] != kinds[1]
    if are_actor_and_thing(first, second):
        return True
    shared = set(kinds[0].split()) & set(kinds[1].split())
    alike = shared or not any(kinds) or is_kin(first) or is_kin(second)
    return False if alike or named_pairs([first, second]) else None
