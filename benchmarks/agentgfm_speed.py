"""AgentGFM's speed and memory, as ratios taken in one run; prints tables of docs/performance.md.

python benchmarks/agentgfm_speed.py [ratios] [mixing] [--threads N]
"""

import contextlib
import io
import os
import tempfile
import time
from collections.abc import Iterator
from functools import partial

import psutil
import torch
from timing import RATIOS, alone, main, ratio, seconds

from datamodules import FewShot
from zoo import AgentGFM
from zoo.cli.main import main as zoo
from zoo.methods.agentgfm import reference
from zoo.runs.scoring import peak_memory_mb
from zoo.tasks.prototypes import soft_error


def training_step(plain: bool) -> tuple[float, float]:
    """Return the seconds of a step on all of Photo, and the memory that it adds."""
    torch.manual_seed(0)
    data = FewShot(["Photo"], "Texas")
    (batch,), model = data.train_dataloader(), AgentGFM(data.spec)
    for layer in model.encoder.rounds if plain else ():
        layer.act = partial(reference.act, layer)
    optimizer, before = torch.optim.AdamW(model.parameters()), psutil.Process().memory_info().rss

    def work() -> None:
        optimizer.zero_grad()
        sum(model._encode(batch, mask=True).losses.values()).backward()
        optimizer.step()

    return seconds(work, 0), peak_memory_mb() - before / 2**20


def training() -> Iterator[str]:
    (slow, large), (fast, small) = alone(training_step, True), alone(training_step, False)
    yield ratio("Training step, Photo", slow, fast)
    yield f"| Memory that it adds | {large:,.0f} MB | {small:,.0f} MB | {large / small:.1f}× |"


@torch.no_grad()
def inference() -> Iterator[str]:
    for name in ("Cora", "Photo", "Physics"):
        data = FewShot(target=name)
        (batch,), model = data.test_dataloader(), AgentGFM.from_pretrained(data.spec).eval()
        ours = seconds(partial(model._encode, batch), 1)
        for layer in model.encoder.rounds:
            layer.act = lambda *arguments, act=layer.act: act(*arguments[:-1], skip=False)
        yield ratio(f"Encoding {name}", seconds(partial(model._encode, batch), 1), ours)


def ratios() -> Iterator[str]:
    yield from (*RATIOS, *training(), *inference())


def score_physics(weights: str) -> tuple[float, float]:
    start = time.process_time()
    with (
        tempfile.TemporaryDirectory() as os.environ["ZOO_CACHE_DIR"],
        contextlib.redirect_stdout(io.StringIO()),
    ):
        assert not zoo(["test", "--ckpt_path", weights, "--data.target", "Physics"])
    return time.process_time() - start, peak_memory_mb()


def pretraining_step(weights: str) -> float:
    data = FewShot(["Photo"], "Texas", episodes=8)
    model = AgentGFM.from_pretrained(data.spec, weights).train()
    (batch,) = data.dataloader("train", model.precompute_steps())
    optimizer, options = torch.optim.AdamW(model.parameters()), model.options

    def work() -> None:
        optimizer.zero_grad()
        loss = sum((out := model._encode(batch, mask=True)).losses.values())
        if options.mixes:
            loss = loss + soft_error(out.h, batch.y, batch.support_index, options.refinements)
        loss.backward()
        optimizer.step()

    return seconds(work, 1)


def mixing() -> Iterator[str]:
    both = "agentgfm-base", "agentgfm-v2"
    yield from ("| Measure | `{}` | `{}` | Ratio |".format(*both), RATIOS[1])
    yield ratio("Pretraining step, Photo", *(alone(pretraining_step, name) for name in both))
    (slow, large), (fast, small) = (alone(score_physics, name) for name in both)
    yield ratio("`test` on Physics, from an empty cache", slow, fast)
    yield f"| Its peak memory | {large:,.0f} MB | {small:,.0f} MB | {large / small:.1f}× |"


if __name__ == "__main__":
    main(__doc__, ratios, mixing)
