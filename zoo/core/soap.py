"""SOAP, an optimiser that takes Adam's steps along the principal axes of each layer's gradients."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT

from datamodules.errors import require
from zoo.layers.precision import precise

_LONGEST_AXIS = 512  # a longer one is not rotated, since that costs its length squared


class SOAP(Optimizer):
    """Adam in the eigenbases of Shampoo's preconditioners (Vyas et al., arXiv 2409.11321).

    For a matrix with the gradient G, Q and R hold the eigenvectors of the running means of G Gᵀ
    and Gᵀ G. Adam turns Qᵀ G R into a step N, and the matrix moves by Q N Rᵀ. Vectors take AdamW's
    step. A step costs more than Adam's, and small networks need far fewer of them. Unlike the
    paper's, ours starts from the identity and turns the squares along with the bases, so that its
    gain sets in after a few hundred steps.

    Args:
        params: The parameters, or their groups.
        lr: The learning rate.
        betas: The decay of the gradients' mean, and that of their squares and products.
        eps: Added to the root of the squares.
        weight_decay: Decoupled, as in AdamW.
        refresh: The number of steps between updates of the eigenvectors.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 3e-3,
        betas: tuple[float, float] = (0.95, 0.99),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        refresh: int = 20,
    ) -> None:
        require(
            all(0 <= beta < 1 for beta in betas), "SOAP's betas must be at least 0 and below 1."
        )
        require(refresh >= 1 and eps > 0, "SOAP's refresh and eps must be above 0.")
        rates = {"lr": lr, "betas": betas, "weight_decay": weight_decay}
        super().__init__(params, rates | {"eps": eps, "refresh": refresh})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step. Parameters of one shape are stacked, and the first holds their state."""
        with torch.enable_grad():
            loss = closure and closure()
        for group in self.param_groups:
            alike = defaultdict(list)
            for p in group["params"]:
                alike[p.shape, p.dtype, p.device].append(p)
            for same in alike.values():
                if any(p.grad is not None for p in same):
                    with torch.autocast(same[0].device.type, enabled=False):
                        self._move(same, group)
        return loss

    def _move(self, same: Sequence[Tensor], group: dict[str, Any]) -> None:
        grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in same]
        steps = _direction(precise(torch.stack(grads)), self.state[same[0]], group)
        moved = [(p, step) for p, step in zip(same, steps, strict=True) if p.grad is not None]
        for p, step in moved:
            p.mul_(1 - group["lr"] * group["weight_decay"]).sub_(step)


def _direction(grad: Tensor, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
    """Return what to subtract from K stacked parameters. Shapes: [K, ...] twice."""
    (first, second), t = group["betas"], state.get("count", 0) + 1
    axes = [a for a in (1, 2) if grad.dim() == 3 and 1 < grad.size(a) <= _LONGEST_AXIS]
    if t == 1:
        state |= {name: torch.zeros_like(grad) for name in ("mean", "square")}
        for axis in axes:
            eye = torch.eye(grad.size(axis), device=grad.device, dtype=grad.dtype)
            state[f"basis{axis}"] = eye.repeat(len(grad), 1, 1)
            state[f"products{axis}"] = torch.zeros_like(state[f"basis{axis}"])
    state["count"], rotated = t, grad
    for axis in axes:
        rotated = _turn(rotated, state[f"basis{axis}"], axis)
    state["mean"].lerp_(rotated, 1 - first)
    state["square"].mul_(second).addcmul_(rotated, rotated, value=1 - second)
    root = state["square"].sqrt().add_(group["eps"] * (1 - second**t) ** 0.5)
    step = torch.div(state["mean"], root, out=root)
    step.mul_(group["lr"] * (1 - second**t) ** 0.5 / (1 - first**t))
    for axis in axes:
        step = _turn(step, state[f"basis{axis}"].mT, axis)
    for axis in axes:
        rows = grad if axis == 1 else grad.mT
        state[f"products{axis}"].baddbmm_(rows, rows.mT, beta=second, alpha=1 - second)
        if t % group["refresh"] == 0:
            _refresh(state, axis)
    return step


def _turn(x: Tensor, basis: Tensor, axis: int) -> Tensor:
    """Return the coordinates of [K, a, b] in a `basis` for its `axis`, 1 or 2."""
    return torch.bmm(basis.mT, x) if axis == 1 else torch.bmm(x, basis)


def _refresh(state: dict[str, Any], axis: int) -> None:
    """Take one step of orthogonal iteration, and carry the moments over to the new basis."""
    old = state[f"basis{axis}"]
    image = state[f"products{axis}"] @ old
    strength = (old * image).sum(1, keepdim=True)
    # Scaled and shifted, so that QR meets neither an underflow nor a column of zeros.
    image = image / strength.amax(2, keepdim=True).clamp_min(1e-30) + 1e-6 * old
    new = torch.linalg.qr(image.take_along_dim(strength.argsort(2, descending=True), 2)).Q
    change = old.mT @ new
    state[f"basis{axis}"] = new.contiguous()
    state["mean"] = _turn(state["mean"], change, axis)
    state["square"] = _turn(state["square"], change.square(), axis)
