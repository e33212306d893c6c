"""Moved."""

from datamodules.files import options
from datamodules.files.graphs.documents import from_texts as from_texts
from datamodules.files.graphs.documents import tokenise as tokenise


def TextOptions(vectors=None, max_tokens=None):  # noqa
    return options.TextOptions(vectors=vectors, max_tokens=max_tokens)
