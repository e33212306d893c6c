"""AgentGFM's speed and memory, as ratios taken in one run; prints tables of docs/performance.md.

python benchmarks/agentgfm_speed.py [ratios] [physics] [--threads N]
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


def score_physics() -> str:
    start = time.perf_counter()
    with (
        tempfile.TemporaryDirectory() as os.environ["ZOO_CACHE_DIR"],
        contextlib.redirect_stdout(io.StringIO()),
    ):
        assert not zoo(["test", "--ckpt_path", "agentgfm-base", "--data.target", "Physics"])
    took = time.perf_counter() - start
    return f"`test` on Physics, from an empty cache: {took:.0f} s and {peak_memory_mb():,.0f} MB."


def physics() -> Iterator[str]:
    yield alone(score_physics)


if __name__ == "__main__":
    main(__doc__, ratios, physics)
