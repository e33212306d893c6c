"""Start a model for a new target from a fitted model's encoder."""

import logging
from pkgutil import resolve_name
from typing import Any

from torch import Tensor

from datamodules import Spec, UsageError
from datamodules.errors import require, some
from zoo.core import checkpoint_format
from zoo.core.dry_build import rehearse
from zoo.core.method import Method

log = logging.getLogger(__name__)

_OF_DOMAINS = ("dann", "ssreg", "ssreg_margin")
BOUND_TO_DATA = (
    *("metric", "class_weights", "regression_loss", "label_smoothing", "pooling", "link_head"),
    *("knn", *_OF_DOMAINS),
)
"""The settings that suit some targets or graphs only."""


class Origin:
    """The checkpoint that a fit starts from."""

    def __init__(self, checkpoint: dict[str, Any]) -> None:
        self.checkpoint, self._arguments = checkpoint, checkpoint["hyper_parameters"]
        self.spec: Spec = self._arguments["spec"]
        self.pretrained = checkpoint_format.is_pretrained(checkpoint)
        path = checkpoint["zoo"]["model"]
        try:
            self._kind = resolve_name(path)
        except (ImportError, AttributeError):
            raise UsageError(
                f"--init_from: the checkpoint holds a {path}, which cannot be imported. Run the "
                "command in the folder of that module."
            ) from None
        require(
            isinstance(self._kind, type) and issubclass(self._kind, Method),
            f"--init_from: {path} is not a zoo method.",
        )
        self._fitted: Method = rehearse(self._kind, self._arguments, real=True)
        require(
            _encoder(self._fitted) & dict(self._fitted.named_parameters()).keys(),
            f"--init_from: this {self._kind.__name__} has no encoder to keep, as all its weights "
            "belong to the old target. Fit a new one.",
        )

    def settings(self, stored: dict[str, Any], spec: Spec | None) -> dict[str, Any]:
        """Return the `stored` settings that hold for data of `spec`, or for any data."""
        kept = self._still_apply(spec) if spec is not None and not self.pretrained else set()
        general = {k: v for k, v in stored.items() if k in kept or k not in BOUND_TO_DATA}
        return general | self._fitted.settled_options

    def _still_apply(self, new: Spec) -> set[str]:
        def same(*keys: str) -> bool:
            return all(self.spec.get(key) == new.get(key) for key in keys)

        alike = same("level", "target_kind", "few_shot")
        listed = isinstance(self._arguments.get("class_weights"), list)
        applies = {
            "metric": alike,
            "class_weights": alike and (not listed or same("targets", "classes")),
            "regression_loss": alike,
            "label_smoothing": alike,
            "pooling": same("level", "few_shot"),
            "link_head": same("level"),
            "knn": same("has_edges"),
            **dict.fromkeys(_OF_DOMAINS, same("domains")),
        }
        return {name for name, holds in applies.items() if holds}

    def require_same_inputs(self, spec: Spec) -> None:
        require(
            ("tokens" in spec) == ("tokens" in self.spec),
            "--init_from: an encoder of documents reads only documents, and no other reads them.",
        )
        if self.pretrained or "few_shot" in spec:  # an SVD gives any features one width
            return
        kinds = {"num_features": "features"}
        if self._kind.uses_edge_features is not False:
            kinds["num_edge_features"] = "edge features"
        for key, name in kinds.items():
            require(
                spec[key] == self.spec[key],
                f"--init_from: the encoder reads {self.spec[key]} {name}, and this data has "
                f"{spec[key]}. Give data with the same features, or use --init_from agentgfm-base, "
                "which takes any.",
            )

    def require_same_encoder(self, kind: type, arguments: dict[str, Any]) -> None:
        """Refuse another class, or settings under which the encoder has other shapes."""
        require(
            kind is self._kind,
            f"--init_from holds a {self._kind.__name__}, so --model cannot be {kind.__name__}.",
        )
        old = self._arguments | self._fitted.settled_options
        changed = {
            name: value
            for name, value in arguments.items()
            if name not in ("spec", *BOUND_TO_DATA) and old.get(name, value) != value
        }
        if changed and self._reshapes(changed):
            culprits = [name for name in changed if self._reshapes({name: changed[name]})]
            named = some(f"--model.{name} (it was {old[name]})" for name in culprits or changed)
            raise UsageError(f"The encoder of --init_from has other shapes. Leave out: {named}.")

    def _reshapes(self, changes: dict[str, Any]) -> bool:
        try:
            other = rehearse(self._kind, self._arguments | changes, real=True)
        except UsageError:  # the settings do not go together, which the new model will say
            return False
        before, after = _shapes(self._fitted), _shapes(other)
        return any(before.get(n) != after.get(n) for n in _encoder(self._fitted) | _encoder(other))

    def start(self, model: Method, frozen: bool) -> None:
        """Give a new `model` the encoder. What the checkpoint lacks stays new, and trains."""
        weights = self.checkpoint["state_dict"]
        before, after = _shapes(self._fitted), _shapes(model)
        kept = {n for n in _encoder(model) & _encoder(self._fitted) if before[n] == after[n]}
        require(
            kept,
            f"--init_from: no weight of this {self._kind.__name__} suits the new data, for which "
            "it builds another network. Fit a new one.",
        )
        model.load_state_dict(model.state_dict() | {n: weights[n] for n in kept & weights.keys()})
        trained = {name: p.numel() for name, p in model.named_parameters() if p.requires_grad}
        require(
            not frozen or trained.keys() - kept,
            "--freeze_encoder leaves nothing to train here. Leave it out.",
        )
        model.start_head()
        model._freeze(kept if frozen else ())
        added = sorted((_encoder(model) & trained.keys()) - kept)
        log.info(
            "Fine-tuning: %s parameters are kept%s, and %s are new: %s.",
            f"{sum(size for name, size in trained.items() if name in kept):,}",
            " and frozen" if frozen else "",
            f"{sum(size for name, size in trained.items() if name not in kept):,}",
            some(["the head", *added], 4),
        )


def _encoder(model: Method) -> set[str]:
    return model.state_dict().keys() - model.head_names() - {"seed"}


def _shapes(model: Method) -> dict[str, tuple[int, ...]]:
    state = model.state_dict().items()
    return {name: tuple(value.shape) if isinstance(value, Tensor) else () for name, value in state}
