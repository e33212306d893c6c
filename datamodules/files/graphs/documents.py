"""Texts as a collection of graphs, with one node per token."""

import hashlib
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path
from sys import intern
from typing import Any

import numpy as np
import torch

from datamodules.errors import require, some
from datamodules.files.columns.repeats import group_keys
from datamodules.files.encoders.text_features import masked
from datamodules.files.formats.word_vectors import read_vectors
from datamodules.files.graphs.item_table import keeps_duplicates_together
from datamodules.files.options import TextOptions
from datamodules.graph import GraphCollection, Split
from datamodules.segments import offsets
from datamodules.spec import Spec, pack_vectors

log = logging.getLogger(__name__)

_MAX_TOKENS, _MAX_WORDS = 1000, 10_000
_SPACES = re.compile(r"\s{2,}")
_UNSPACED = ("CJK UNIFIED", "HIRAGANA LETTER", "KATAKANA LETTER")


class _Spacing(dict[int, str]):
    """What each character becomes, so that white space alone separates the tokens."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        category, name = unicodedata.category(char), unicodedata.name(char, "")
        if char in "\u200b\ufffd":  # a space without width, and a byte that could not be read
            self[code] = " "
        elif category == "Cf" or name.startswith("VARIATION SELECTOR"):
            self[code] = ""
        elif category == "So" or name.startswith(_UNSPACED):
            self[code] = f" {char} "
        else:  # `\w` would cut Indic words at their vowel marks
            self[code] = char if category[0] in "LMN" else " "
        return self[code]


_SPACING = _Spacing()


def tokenise(text: str, most: int = _MAX_TOKENS) -> list[str]:
    """Return the first words, in lower case. An emoji, an ideograph or a kana is a word."""
    return _spaced(text).split(maxsplit=most)[:most]


def _spaced(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower().translate(_SPACING)


def from_texts(
    texts: Sequence[str],
    place: Callable[[int], str],
    options: TextOptions,
    spec: Spec | None,
    split: Callable[[GraphCollection], Split],
    public: bool = False,
    **fields: Any,
) -> GraphCollection:
    """Return graphs without edges, whose `x` [N, 1] holds word numbers; 0 is any unknown word.

    Args:
        place: Names a document in a message.
        spec: A fitted model's, whose vocabulary is then kept.
        split: Tells the training documents, from which alone a new vocabulary is drawn.
        public: The texts are a benchmark's, whose protocol neither hides words nor groups repeats.
        **fields: The labels, ids and so on.
    """
    require(spec is None or "tokens" in spec, "This model was not fitted on documents.")
    fitted = {} if spec is None else spec["encoding"]
    most = options.max_tokens or fitted.get("max_tokens", _MAX_TOKENS)
    mask = not public if spec is None else fitted.get("masked", False)
    documents, keys = [], []
    for text in texts:
        words = _SPACES.sub(" ", _spaced(masked(text) if mask else text)).strip()
        documents.append(list(map(intern, words.split(maxsplit=most)[:most])))
        # Texts that differ only in case, spacing and punctuation are duplicates.
        keys.append(words and hashlib.blake2b(words.encode(), digest_size=12).hexdigest())
    lengths = torch.tensor([len(document) for document in documents])
    empty = [place(row) for row in (lengths == 0).nonzero()[:, 0].tolist()]
    require(len(empty) < len(texts), f"No document has a word in it: {some(empty, 3)}.")
    if empty:
        log.warning(
            "%d of %d documents have no words. They are left out, and blank in predictions: %s.",
            *(len(empty), len(texts), some(empty)),
        )
    size = int(lengths.sum())
    graphs = GraphCollection(
        x=torch.empty(size, 1), ptr=offsets(lengths), edge_index=lengths.new_empty(2, 0), **fields
    )
    if mask:
        graphs.encoding["masked"] = True
    if not public and keeps_duplicates_together(spec):
        graphs.keys, graphs.groups, graphs.encoding["grouped"] = keys, group_keys(keys), True
    graphs.notes.append(
        f"A document has {int(lengths.median()):,} tokens at the median; "
        f"{int((lengths == most).sum()):,} reach max_tokens, {most:,}, and end there."
    )
    if spec is None:
        training = split(graphs).train.tolist()
        counts = Counter(chain.from_iterable(documents[row] for row in training))
        require(counts, "The split has no training documents. Label more, or choose another split.")
        if not public and options.min_count != 1:
            counts = _shared(counts, {keys[row]: documents[row] for row in training}.values())
        _fit_vocabulary(graphs, counts, options)
    else:
        _keep_vocabulary(graphs, spec, options)
    graphs.encoding["max_tokens"] = most
    number = {word: i for i, word in enumerate(graphs.encoding["vocabulary"], start=1)}
    numbers = (number.get(word, 0) for word in chain.from_iterable(documents))
    graphs.x = torch.from_numpy(np.fromiter(numbers, np.int32, size))[:, None]
    unknown = float((graphs.x == 0).float().mean())
    graphs.notes.append(f"{unknown:.1%} of all tokens are outside the vocabulary.")
    if (before := unknown if spec is None else fitted.get("unknown")) is not None:
        graphs.encoding["unknown"] = before
    if spec is not None and unknown > 0.5:
        said = f"{unknown:.0%} of these tokens are words that the model never saw."
        # Another language or another column leaves the model a fraction of the words that it had.
        if before is not None and 1 - unknown < (1 - before) / 4:
            graphs.drift.append(f"{said} When it was fitted, {before:.0%} were.")
        else:
            log.warning(said)
    return graphs


def _shared(counts: Counter[str], distinct: Iterable[list[str]]) -> Counter[str]:
    """Keep the words of two different texts or more. A checkpoint must not give one text away."""
    texts = Counter(chain.from_iterable(map(set, distinct)))
    shared = Counter({word: count for word, count in counts.items() if texts[word] > 1})
    require(
        shared,
        "No word is in two different training texts, so none can be learned. Check the column of "
        "text, or keep the words of single texts with --data.min_count 1.",
    )
    return shared


def _fixed_options(options: TextOptions) -> dict[str, Any]:
    """Return the options that a fitted model's vocabulary fixes."""
    vectors = Path(options.vectors).name if options.vectors else None
    return {"vectors": vectors, "min_count": options.min_count, "max_words": options.max_words}


def _fit_vocabulary(graphs: GraphCollection, counts: Counter[str], options: TextOptions) -> None:
    commonest = max(counts.values())
    # Rare words stay unknown even in a small file, so that the unknown word's vector is trained.
    least = options.min_count or min(max(counts.total() // 100_000, 2), 10, commonest)
    require(least <= commonest, f"No training word occurs {least} times. Lower --data.min_count.")
    # Ties go by the spelling, so that the order of the rows changes no word's number.
    ranked = sorted((w for w in counts if counts[w] >= least), key=lambda w: (-counts[w], w))
    words = ranked[: options.max_words or _MAX_WORDS]
    graphs.encoding |= _fixed_options(options) | {"vocabulary": words}
    graphs.tokens = {"words": len(words) + 1, "vectors": None}
    graphs.notes.append(
        f"The vocabulary is the {len(words):,} commonest training words seen {least} times or more."
    )
    if not options.vectors:
        graphs.notes.append("Word vectors are learned; --data.vectors reads them from a file.")
        return
    vectors, found = read_vectors(Path(options.vectors), words)
    graphs.tokens["vectors"] = pack_vectors(vectors)
    graphs.notes.append(
        f"{options.vectors} has vectors of width {vectors.size(1)} for {found:,} of these words; "
        "the others get random ones. All stay frozen."
    )


def _keep_vocabulary(graphs: GraphCollection, spec: Spec, options: TextOptions) -> None:
    fitted, given = spec["encoding"], _fixed_options(options)
    for name, value in given.items():
        require(
            value in (None, fitted[name]),
            f"{name} cannot change after fitting: the model keeps its words. Leave it out.",
        )
    graphs.encoding |= {name: fitted[name] for name in (*given, "vocabulary")}
    graphs.tokens = spec["tokens"]
