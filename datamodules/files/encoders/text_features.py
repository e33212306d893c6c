"""Free text as features: TF-IDF, or a sentence-transformers model's embeddings.

Both encodings have a `width`. TF-IDF has `words` and `idf`, and `masked` if addresses are hidden.
A model has `model`, and the `revision` at which it was taken from its `source`. A changed model is
noticed by `weights`, their hash, and by `probe`, the start of one fixed sentence's embedding.
A run without `weights` was fitted on the beginnings of long texts, and still gets those.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.errors import require
from datamodules.files.columns.names import plain
from datamodules.files.encoders.sentence_vectors import Encoder
from datamodules.files.tables.table import Table, coded, text_cells
from datamodules.progress import progress

MAX_WORDS = 2000
# A text's features have this length, so that they weigh as much as nine standardised numbers.
_LENGTH = 3.0
_MAX_ENTRIES = 2**28  # of the dense [N, words] block
_TEXTS_AT_ONCE = 2048
_PROBE = "A graph has nodes and edges."
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{2,}")
_TOKEN = re.compile(r"\w\w+")  # as scikit-learn cuts them
_NAMED = re.compile(
    r"\b(text|title|description|abstract|bio|comment|review|summary|note|message|body|content|"
    r"keyword|tag|tweet|post)s?$"
)
# Each alternative starts only at the start of a run, which keeps the search linear.
_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)++")
_LONG_NUMBER = re.compile(
    r"(?<!\d)(?:\d(?:[-./]?\d){8,}+"  # as of accounts
    r"|\d{4}(?: \d{4}){3}"  # as of cards
    r"|\d{3}\) ?\d{3}-\d{4})"  # and of telephones
    r"|\+\d(?:[-. ()]{0,2}\d){7,14}"
)


def masked(text: str) -> str:
    """Replace each e-mail address and each long number, so that no vocabulary holds them."""
    if "@" in text:
        text = _ADDRESS.sub(" emailaddress ", text)
    return _LONG_NUMBER.sub(" longnumber ", text)


def _in_words(text: str) -> str:
    """Chinese, Japanese and Thai have no spaces; each pair of characters stands for a word."""
    return _UNSPACED.sub(lambda run: f" {' '.join(a + b for a, b in pairwise(run[0]))} ", text)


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
    """Return the column's encoding, or None if no word of it is in two different texts."""
    if model is not None:
        encoder = Encoder.find(model)
        probe = encoder.embed([_PROBE])[0]
        pin = {"source": model, "revision": encoder.revision, "weights": encoder.weights()}
        return {
            "name": name,
            "width": len(probe),
            "model": model,
            "probe": probe[:8].tolist(),
        } | pin
    from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

    most = max(50, min(MAX_WORDS, _MAX_ENTRIES // len(table)))
    codes, texts = coded(table.cells(name))
    texts = [" ".join(_TOKEN.findall(_for_counting(masked(text)))) for text in texts]
    # The vocabulary takes each text once, so the checkpoint gets no word that is one text's own.
    counter = CountVectorizer(lowercase=False, min_df=2, max_features=most)
    places, distinct = coded(text_cells(texts))
    try:
        counts = counter.fit_transform(distinct)
    except ValueError:
        return None
    words = counter.get_feature_names_out().tolist()
    idf = TfidfTransformer().fit(counts[places[codes]]).idf_.tolist()
    return {"name": name, "width": len(words), "words": words, "idf": idf, "masked": True}


def encode(table: Table, encoding: dict[str, Any]) -> Tensor:
    """Return [N, width]. A blank cell gives zeros."""
    codes, texts = coded(table.cells(encoding["name"]))
    if "model" not in encoding:
        texts = list(map(masked, texts)) if "masked" in encoding else texts
        x = _tf_idf(texts, encoding["words"], encoding["idf"])
    else:
        encoder = _fitted_encoder(encoding)
        # Sorted, so that the order of the rows changes neither the cache's keys nor the batches.
        order = sorted(range(len(texts)), key=lambda place: (len(texts[place]), texts[place]))
        x = torch.empty(len(texts), encoding["width"], dtype=torch.float32)
        with progress("Embedding text", len(texts)) as advance:
            for start in range(0, len(order), _TEXTS_AT_ONCE):
                places = order[start : start + _TEXTS_AT_ONCE]
                x[places] = encoder.embed([texts[place] for place in places], "weights" in encoding)
                advance(len(places))
        x[[place for place, text in enumerate(texts) if not text]] = 0
    return x.mul_(_LENGTH)[torch.tensor(codes)]


def _fitted_encoder(encoding: dict[str, Any]) -> Encoder:
    """The user may name the same model in another place, where its revision is another."""
    model = encoding["model"]
    encoder = Encoder.find(model, encoding["revision"] if encoding.get("source") == model else None)
    probe = encoder.embed([_PROBE])[0, :8]
    require(
        torch.allclose(probe, probe.new_tensor(encoding["probe"]), atol=2e-3)
        and ("weights" not in encoding or encoding["weights"] == encoder.weights()),
        f"The text model {model} is not the one that this model was fitted with. Name that one "
        "with --data.text_model, or fit again.",
    )
    return encoder


def _tf_idf(texts: list[str], words: list[str], idf: list[float]) -> Tensor:
    """(1 + log count) × idf, with each row scaled to length 1."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(
        preprocessor=_for_counting, vocabulary=words, sublinear_tf=True, dtype=np.float32
    )
    vectorizer.idf_ = np.array(idf, dtype=np.float32)
    return torch.from_numpy(vectorizer.transform(texts).toarray())
