"""Embed texts of any length with one fixed revision of a sentence-transformers model."""

import hashlib
import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from datamodules.cache import Cache, Tensors, fingerprint
from datamodules.errors import import_extra
from datamodules.files.tables.opening import is_clutter, reported_as


@dataclass(frozen=True)
class Encoder:
    """A folder's absolute path with a hash of its files, or a name on the hub with a commit."""

    name: str
    revision: str

    @classmethod
    def find(cls, name: str, commit: str | None = None) -> "Encoder":
        """Return the model as it is now or, from the hub, as it was at `commit`."""
        with _loading(name):
            if Path(name).is_absolute():
                return cls(name, _hash_files(_stamps(Path(name))))
            return cls(name, commit or _latest_commit(name))

    def weights(self) -> str:
        """Return a hash of the weights, which is the same wherever the model is kept."""

        def build() -> Tensors:
            digest = hashlib.sha256()
            for weight in _load(self).parameters():
                digest.update(fingerprint(weight.float()).encode())
            return {"digest": torch.tensor(list(digest.digest()), dtype=torch.uint8)}

        return self._cached("SentenceWeights", build)["digest"].numpy().tobytes().hex()

    def embed(self, texts: list[str], whole: bool = True) -> Tensor:
        """Return [N, D] of length 1. Without `whole`, a text ends where the model's input does."""

        def build() -> Tensors:
            model = _load(self)
            pieces = [list(_pieces(model, text)) if whole else [(text, 1)] for text in texts]
            flat, tokens = zip(*(piece for own in pieces for piece in own), strict=True)
            vectors = model.encode(list(flat), normalize_embeddings=True, show_progress_bar=False)
            weighted = torch.from_numpy(vectors).float() * torch.tensor(tokens)[:, None]
            sums = [own.sum(0) for own in weighted.split(list(map(len, pieces)))]
            return {"x": torch.nn.functional.normalize(torch.stack(sums))}

        return self._cached("Sentences", build, whole=whole, texts=fingerprint(repr(texts)))["x"]

    def _cached(self, name: str, build: Any, **parameters: Any) -> Tensors:
        parameters |= {"revision": self.revision}
        # Whether the cache is warm must not change the run's random numbers.
        with torch.random.fork_rng(devices=[]):
            return Cache().fetch(name, build, version=2, parameters=parameters, contents=[])


def _pieces(model: Any, text: str) -> Iterator[tuple[str, int]]:
    """Yield even pieces, cut between words, that the model takes whole, with their token counts."""
    room = model.max_seq_length
    if not room or math.isinf(room):  # a model that averages word vectors has no such bound
        yield text, 1
        return
    prompt = model.prompts.get(model.default_prompt_name) or ""
    room = max(1, room - len(model.tokenizer(prompt)["input_ids"]))
    tokens = len(model.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])
    if tokens <= room or len(text) < 2:
        yield text, max(tokens, 1)
        return
    # With some slack, since words differ in their tokens. A piece that is too long is cut again.
    step, start = len(text) / math.ceil(1.1 * tokens / room), 0
    for number in range(1, round(len(text) / step) + 1):
        end = round(number * step)
        if end < len(text) and (space := text.rfind(" ", (start + end) // 2 + 1, end + 1)) > 0:
            end = space
        if piece := text[start:end].strip():
            yield from _pieces(model, piece)
        start = end


def _stamps(folder: Path) -> tuple[tuple[Path, object], ...]:
    """List the files that make the model, each with what any write to it changes."""
    if not folder.is_dir():
        raise FileNotFoundError("there is no such folder")
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.suffix != ".md")
    stats = {path: path.stat() for path in files if not is_clutter(path.relative_to(folder))}
    return tuple((path, (s.st_size, s.st_mtime_ns, s.st_ctime_ns)) for path, s in stats.items())


@lru_cache(maxsize=4)
def _hash_files(stamps: tuple[tuple[Path, object], ...]) -> str:
    return fingerprint(*(part for path, _ in stamps for part in (path.name, path)))


def _latest_commit(name: str) -> str:
    """The hub's client keeps a file in a folder that is named for its commit, offline too."""
    hub = import_extra("huggingface_hub", "text", "text_model")
    download = partial(hub.hf_hub_download, cache_dir=os.environ.get("SENTENCE_TRANSFORMERS_HOME"))
    for repository in [name] if "/" in name else [f"sentence-transformers/{name}", name]:
        with suppress(hub.errors.EntryNotFoundError, hub.errors.HfHubHTTPError):
            return Path(download(repository, "modules.json")).parent.name
    return Path(download(name, "config.json")).parent.name


@lru_cache(maxsize=1)
def _load(encoder: Encoder) -> Any:
    library = import_extra("sentence_transformers", "text", "text_model")
    revision = None if Path(encoder.name).is_absolute() else encoder.revision
    with _loading(encoder.name):
        return library.SentenceTransformer(encoder.name, revision=revision, trust_remote_code=False)


def _loading(name: str) -> AbstractContextManager[None]:
    problem = "is neither a model's folder nor a model that the Hugging Face hub gave us"
    return reported_as(problem, f"The text model {name!r}")
