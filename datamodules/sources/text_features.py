"""Free text as features: TF-IDF, or a sentence-transformers model's embeddings.

Both encodings have a `width`. TF-IDF has `words` and `idf`. A model has `model` and `probe`, the
start of one fixed sentence's embedding, by which a changed model is noticed.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.cache import Cache, Tensors, fingerprint
from datamodules.errors import UsageError, import_extra, require
from datamodules.progress import progress
from datamodules.table import Table
from datamodules.table.cells import coded

MAX_WORDS = 2000
# A text's features have this length, so that they weigh as much as nine standardised numbers.
_LENGTH = 3.0
_MAX_ENTRIES = 2**28  # of the dense [N, words] block
_TEXTS_AT_ONCE = 2048
_PROBE = "A graph has nodes and edges."
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{2,}")
_NAMED = re.compile(
    r"\b(text|title|description|abstract|bio|comment|review|summary|note|message|body|content|"
    r"keyword|tag|tweet|post)s?$"
)


def plain(text: str) -> str:
    """Drop differences of case, and of how an accent or a letter's width is encoded."""
    return unicodedata.normalize("NFKC", text).casefold()


def _in_words(text: str) -> str:
    """Chinese, Japanese and Thai have no spaces; each pair of characters stands for a word."""

    def pairs(run: re.Match[str]) -> str:
        return f" {' '.join(map(''.join, pairwise(run[0])))} "

    return _UNSPACED.sub(pairs, text)


def _for_counting(text: str) -> str:
    return _in_words(plain(text))


def is_prose(name: str, cells: Sequence[str]) -> bool:
    """Tell free text from categories, which repeat, and from names and addresses.

    Those are short, and mostly numbers and capitalised words.
    """
    words = [word for cell in cells for word in _in_words(cell).split()]
    length, distinct = len(words) / len(cells), len(set(cells))
    if 2 * distinct <= len(cells) and (distinct <= 20 or length < 4):
        return False
    if length >= 12 or (_NAMED.search(name) and length > 1):
        return True
    lower_case = sum(word[0].isalpha() and not word[0].isupper() for word in words)
    numbered = sum(cell[0].isdigit() for cell in cells)
    return length >= 3 and 2 * lower_case > len(words) and 2 * numbered < len(cells)


def fit(table: Table, name: str, model: str | None) -> dict[str, Any] | None:
    """Return the column's encoding, or None if no word of it is in two rows."""
    if model is not None:
        probe = _embed(model, [_PROBE])[0]
        return {"name": name, "width": len(probe), "model": model, "probe": probe[:8].tolist()}
    from sklearn.feature_extraction.text import TfidfVectorizer

    most = max(50, min(MAX_WORDS, _MAX_ENTRIES // len(table)))
    try:
        fitted = TfidfVectorizer(preprocessor=_for_counting, min_df=2, max_features=most)
        fitted.fit(table.column(name))
    except ValueError:
        return None
    words = fitted.get_feature_names_out().tolist()
    return {"name": name, "width": len(words), "words": words, "idf": fitted.idf_.tolist()}


def encode(table: Table, encoding: dict[str, Any]) -> Tensor:
    """Return [N, width]. A blank cell gives zeros."""
    codes, texts = coded(table.cells(encoding["name"]))
    if (model := encoding.get("model")) is None:
        x = _tf_idf(texts, encoding["words"], encoding["idf"])
    else:
        probe = _embed(model, [_PROBE])[0, :8]
        require(
            torch.allclose(probe, probe.new_tensor(encoding["probe"]), atol=2e-3),
            f"The text model {model} is not the one that this model was fitted with.",
        )
        # Sorted, so that the order of the rows changes neither the cache's keys nor the batches.
        order = sorted(range(len(texts)), key=lambda place: (len(texts[place]), texts[place]))
        x = torch.empty(len(texts), encoding["width"], dtype=torch.float32)
        with progress("Embedding text", len(texts)) as advance:
            for start in range(0, len(order), _TEXTS_AT_ONCE):
                places = order[start : start + _TEXTS_AT_ONCE]
                x[places] = _embed(model, [texts[place] for place in places])
                advance(len(places))
        x[[place for place, text in enumerate(texts) if not text]] = 0
    return x.mul_(_LENGTH)[torch.tensor(codes)]


def _tf_idf(texts: list[str], words: list[str], idf: list[float]) -> Tensor:
    """(1 + log count) × idf, with each row scaled to length 1."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.preprocessing import normalize

    counts = CountVectorizer(
        preprocessor=_for_counting, vocabulary=words, dtype=np.float32
    ).transform(texts)
    counts.data = (1 + np.log(counts.data)) * np.array(idf, dtype=np.float32)[counts.indices]
    return torch.from_numpy(normalize(counts).toarray())


def model_name(given: str) -> str:
    """Return a folder's absolute path, or else the name of a model on the Hugging Face hub."""
    folder = Path(given).expanduser()
    return str(folder.absolute()) if folder.is_dir() else given


def _embed(model: str, texts: list[str]) -> Tensor:
    files = sorted(Path(model).rglob("*")) if Path(model).is_absolute() else []
    # A folder's weights are too large to hash for every block of texts.
    stamp = fingerprint(*(f"{f} {f.stat().st_size} {f.stat().st_mtime_ns}" for f in files))

    def build() -> Tensors:
        # Whether the cache is warm must not change the run's random numbers.
        with torch.random.fork_rng(devices=[]):
            vectors = _load(model, stamp).encode(
                texts, normalize_embeddings=True, show_progress_bar=False
            )
        return {"x": torch.from_numpy(vectors).float()}

    parameters = {"model": model, "files": stamp, "texts": fingerprint(repr(texts))}
    return Cache().fetch("Sentences", build, version=1, parameters=parameters, contents=[])["x"]


@lru_cache(maxsize=1)
def _load(model: str, stamp: str) -> Any:
    library = import_extra("sentence_transformers", "text", "text_model")
    try:
        return library.SentenceTransformer(model, trust_remote_code=False)
    except Exception as error:  # the hub, the network and the folder each fail in their own ways
        cause = str(error).partition("\n")[0][:200]
        raise UsageError(
            f"The text model {model!r} is neither a model's folder nor a model that the Hugging "
            f"Face hub gave us: {cause}"
        ) from error
