"""One fit of `auto`, as a job for a worker, and the list of those that were started."""

import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor

from datamodules.atomic import atomic_path
from datamodules.errors import require
from zoo.core import checkpoint_format
from zoo.core.method import Method
from zoo.records.folder import RunFolder
from zoo.records.ranking import Spread
from zoo.runs.building import Built
from zoo.runs.fitting import fit
from zoo.runs.tracking import Place
from zoo.studies.fits import Fit, read_result

_TRIED, OUTPUTS = "tried.json", "validation.pt"
_CELLS = 2**17  # of one member's validation outputs
_FEWEST_ROWS = 1_000


@dataclass
class Attempt:
    """A model with some of its options changed, and a seed.

    Attributes:
        model: Its entrant's name.
        folder: Its run folder, within that of `auto`.
        kind: `default`, `no graph`, or a `variation` of an earlier one.
        error: Why it has no result, if it has failed.
    """

    model: str
    folder: str
    kind: str
    seed: int
    setting: dict[str, Any] = field(default_factory=dict)
    error: str = ""


def read_tried(folder: Path) -> tuple[list[Attempt], float]:
    """Return the attempts that earlier commands started, and the seconds that those used.

    Fits that are gone, as after a change to a plug-in's code, give back their time and the result.
    """
    if not (folder / _TRIED).is_file():
        return [], 0.0
    stored = json.loads((folder / _TRIED).read_bytes())
    listed = [Attempt(**one) for one in stored["attempts"]]
    kept = [one for one in listed if one.error or (folder / one.folder).exists()]
    if len(kept) == len(listed):
        return kept, stored["seconds"]
    RunFolder(folder).result.unlink(missing_ok=True)
    return kept, stored["seconds"] * len(kept) / len(listed)


def write_tried(folder: Path, attempts: list[Attempt], seconds: float) -> None:
    stored = {"seconds": round(seconds, 1), "attempts": list(map(asdict, attempts))}
    with atomic_path(folder / _TRIED) as scratch:
        scratch.write_text(json.dumps(stored, indent=1), encoding="utf-8")


@dataclass(frozen=True)
class Member(Fit):
    """Trains until `until` on the clock at most, and keeps its outputs for the validation items."""

    until: float

    @property
    def kind(self) -> tuple[str, str]:
        return self.entrant, self.name  # a worker knows only the jobs from before its start

    def work(self) -> str:
        built, timer = self.prepare(self.config), _Timer(self.until)
        place = Place(self.study.folder, self.name, self.entrant)
        fit(built, report=False, callbacks=[timer], group=place)
        start, (logits, y) = time.monotonic(), _validation_outputs(built)
        model, result = built.model, read_result(self.folder, self.study.metric)
        require(logits.isfinite().all(), "its predictions are not finite")
        outputs = {"logits": logits, "y": y, "seconds": time.monotonic() - start}
        outputs |= {"cut_short": timer.rang, "reads_graph": reads_graph(model)}
        checkpoint_format.save(outputs, self.folder.path / OUTPUTS)
        self.folder.last.unlink(missing_ok=True)
        val = "undefined" if result["val"] is None else Spread(result["val"])
        cut = ", cut short" * timer.rang
        return f"val {self.study.metric} {val}, {result['seconds']:.1f} s{cut}"


def reads_graph(model: Method) -> bool:
    return model.uses_edges or bool(model.precompute_steps()) or model.spreads_labels


@torch.no_grad()
def _validation_outputs(built: Built) -> tuple[Tensor, Tensor]:
    """Return the logits [R, C] and the targets of the same validation items for every model."""
    model, data, parts = built.model.eval(), built.data, []
    for batch in data.val_dataloader():
        batch = model.cast_batch(data.transfer_batch_to_device(batch, model.device, 0))
        parts.append((model(batch).logits.double(), batch.y, batch.row_index))
    logits, y, rows = (torch.cat(part).cpu() for part in zip(*parts, strict=True))
    order = torch.randperm(len(y), generator=torch.Generator().manual_seed(0))
    kept = rows.argsort()[order[: max(_FEWEST_ROWS, _CELLS // logits.size(1))]]
    return logits[kept], y[kept]


class _Timer(Callback):
    """Ends the training early enough for the validations and the test that follow it."""

    def __init__(self, until: float) -> None:
        self.rang = False
        self._until, self._began, self._validating = until, 0.0, 0.0

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._began = time.time()

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._validating = time.time() - self._began

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if not trainer.should_stop and time.time() + 1 + 8 * self._validating > self._until:
            self.rang = trainer.should_stop = True
