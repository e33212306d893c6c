"""Stream a file of word vectors in GloVe's format."""

import io
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import datamodules.limits as limits
from datamodules.errors import UsageError, require
from datamodules.files.tables import opening

_FORMAT = "Each line must hold a word and its numbers, as text, separated by spaces."


def read_vectors(path: Path, words: Sequence[str]) -> tuple[Tensor, int]:
    """Return [1 + W, D] for the unknown word and then `words`, and how many the file has.

    A word that the file lacks in lower case takes its first other spelling or, failing that, a
    fixed random vector of the same spread. Only the lines that are needed are parsed.
    """
    row_of = {word: row for row, word in enumerate(words, start=1)}
    found: dict[int, np.ndarray] = {}
    width, exact = 0, set()
    for number, word, rest in _entries(path):
        place, row = f"{path}, line {number:,}", row_of.get(word.lower())
        if not width:
            cells = rest.split(maxsplit=limits.VECTOR_WIDTH.most)
            limits.VECTOR_WIDTH.check(len(cells), place)
            width = len(_numbers(cells, place))
        if row is None or row in exact or (row in found and word not in row_of):
            continue
        cells = rest.split()
        if len(cells) > width and not _is_number(cells[-width - 1]):
            continue  # a token with spaces in it, such as "at name@domain.com"
        require(
            len(cells) == width,
            f"{place}: {word!r} has {len(cells)} numbers, but the first word has {width}.",
        )
        found[row] = _numbers(cells, place)
        exact |= {row} if word in row_of else set()
    require(found, f"{path} has a vector for none of the vocabulary's words. {_FORMAT}")
    known = np.stack(list(found.values()))
    vectors = np.random.RandomState(0).normal(0, known.std(), (len(words) + 1, width))
    vectors[list(found)] = known
    return torch.from_numpy(vectors).float(), len(found)


def _entries(path: Path) -> Iterator[tuple[int, str, str]]:
    """Yield each line's number, its word in the normal form that `tokenise` uses, and the rest."""
    garbled = number = 0
    with opening.unpacked(path) as file:
        # Published files hold a few words that are not UTF-8, and words with other line breaks.
        text = io.TextIOWrapper(file, "utf-8-sig", errors="replace", newline="\n")
        while line := text.readline(limits.LINE.most + 1):
            number += 1
            limits.LINE.check(len(line), path)
            word, _, rest = line.replace("\t", " ").strip(" \r\n").partition(" ")
            garbled += "\ufffd" in word
            require(number > 1 or "\0" not in line, f"{path} is not UTF-8 text. {_FORMAT}")
            # word2vec's header is the count and the width.
            if word and not (number == 1 and word.isdecimal() and rest.isdecimal()):
                yield number, unicodedata.normalize("NFKC", word), rest
    require(
        garbled <= 1 + number / 100,
        f"{path} has {garbled:,} words that are not UTF-8. Save word vectors as UTF-8.",
    )


def _numbers(cells: list[str], place: str) -> np.ndarray:
    require(cells, f"{place}: there are no numbers. {_FORMAT}")
    if wrong := [cell for cell in cells if not _is_number(cell)]:
        raise UsageError(f"{place}: {wrong[0][:20]!r} is not a finite number. {_FORMAT}")
    return np.array(cells, dtype=np.float64)


def _is_number(cell: str) -> bool:
    try:
        return abs(float(cell)) < 1e38  # within float32, and not NaN
    except ValueError:
        return False
