"""Tell when two cells name one class, as `1` and `1.0` do, or `Yes` and `yes`."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

from datamodules.files.columns.names import plain

_WHOLE = re.compile(r"\+?(-?(0|[1-9]\d*))([.,]0+)?")
ANSWERS = dict.fromkeys(("0", "false", "f", "no", "n"), False)
ANSWERS |= dict.fromkeys(("1", "true", "t", "yes", "y"), True)


def meaning(label: str) -> str:
    """Return what is left of a label without its spelling. `007` stays a code of its own."""
    label = " ".join(plain(label).replace("−", "-").split())
    label = re.sub(r"(?<=[^\W\d]{2})\.$", "", label)
    return whole[1] if (whole := _WHOLE.fullmatch(label)) else label


def gap_words(missing: Sequence[str] | None) -> set[str]:
    """Return the `meaning` of each cell that marks a gap, and its lower case for Arrow."""
    return {form for cell in missing or () for form in (meaning(cell), cell.lower())}


def _meanings(labels: Sequence[str]) -> Sequence[Hashable]:
    """Where every label is a yes or a no, `True` and `1` are one too."""
    meanings = list(map(meaning, labels))
    answers = list(map(ANSWERS.get, meanings))
    return answers if set(answers) == {False, True} else meanings


def merge(counts: Mapping[str, int]) -> dict[str, list[str]]:
    """Return each class's spellings, under the commonest of them."""
    labels = sorted(counts, key=lambda label: (-counts[label], len(label), label))
    spellings = defaultdict(list)
    for label, own in zip(labels, _meanings(labels), strict=True):
        spellings[own].append(label)
    return {alike[0]: alike for alike in spellings.values()}


def sort_key(label: str) -> tuple[int, str]:
    """Sort negative numbers by their value, then words, then other whole numbers."""
    negative = re.fullmatch(r"-\d{1,18}", label)
    return int(label) if negative else len(label) * label.isdecimal(), label


def may_differ(spellings: Sequence[str]) -> bool:
    """Whether letter case could be all that tells two classes apart, as with `Aa` and `aa`."""
    short = all(len(label) <= 2 and label.isalpha() for label in spellings)
    return short and len(spellings) > 1 and meaning(spellings[0]) not in ANSWERS


def numbering(classes: Sequence[str]) -> Callable[[str], int | None]:
    """Give a label its place among `classes`: that of its own spelling, or else of another."""
    exact = {name: number for number, name in enumerate(classes)}
    loose: dict[str, int | None] = {}
    for number, own in enumerate(map(meaning, classes)):
        loose[own] = None if own in loose else number
    if len(classes) == 2 and set(answers := _meanings(classes)) == {False, True}:
        loose |= {word: answers.index(answer) for word, answer in ANSWERS.items()}
    return lambda label: exact.get(label, loose.get(meaning(label)))
