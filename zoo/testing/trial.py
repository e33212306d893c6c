"""One method on one task: how the checks build, fit and run it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor
from torch_geometric.data import Data

from datamodules import InMemory
from datamodules.spec import Level
from zoo.core.method import Method
from zoo.core.seeding import reseed
from zoo.testing import graphs

Results = dict[str, Tensor]


@dataclass
class Fit:
    model: Method
    data: InMemory
    trainer: Trainer


@dataclass
class Trial:
    method: type[Method]
    options: dict[str, Any]
    level: Level
    folder: Path
    exceptions: dict[str, str] = field(default_factory=dict)

    def data(self, given: Sequence[Data] | None = None, split: str = "50/25/25") -> InMemory:
        given = given or graphs.easy(self.level)
        return InMemory(given, task=self.level, split=split, seed=0)

    def build(self, data: InMemory) -> Method:
        spec = data.spec
        seed(0)
        return self.method(spec, **self.options)

    def fit(self, data: InMemory, *callbacks: Callback, epochs: int = 3) -> Fit:
        """Train a new model, always from the same seed."""
        model, trainer = self.build(data), self.trainer(max_epochs=epochs, callbacks=[*callbacks])
        trainer.fit(model, data)
        return Fit(model, data, trainer)

    @cached_property
    def fitted(self) -> Fit:
        """A short fit on the easy data, which the checks share."""
        return self.fit(self.data())

    @cached_property
    def results(self) -> Results:
        return self.outcome(self.fitted)

    def outcome(self, fit: Fit) -> Results:
        """Return the logits that testing scores, and the predictions."""
        logits: list[Tensor] = []
        with fit.model.register_forward_hook(lambda _, __, output: logits.append(output.logits)):
            self.trainer().test(fit.model, fit.data, verbose=False)
        return {"test logits": torch.cat(logits)} | self.predict(fit.model, fit.data)

    def predict(self, model: Method, data: InMemory, batches: int | None = None) -> Results:
        """Return the rows' embeddings and, except for links, their predictions."""
        parts: Any = self.trainer(limit_predict_batches=batches).predict(model, data)
        names = [name for name in ("prediction", "embedding") if name in parts[0]]
        return {f"{name}s": torch.cat([part[name] for part in parts]) for name in names}

    def trainer(self, **options: Any) -> Trainer:
        return Trainer(
            accelerator="cpu",
            devices=1,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
            default_root_dir=self.folder,
            **options,
        )


def seed(number: int) -> None:
    reseed(number, 0, 0, torch.device("cpu"))
