"""What `torch.compile` does to each untuned network; prints a table of docs/export.md.

python benchmarks/compiling.py [MODEL ...]

The graph is generated, with 3,000 nodes and a table's columns. It needs a C++ compiler.
"""

import logging
import sys
import time
import warnings

import timing
import torch
from defaults import MODELS, generated
from torch._dynamo.utils import counters

import zoo


def measure(name: str) -> str:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    data = generated("mean", 0)
    model = getattr(zoo, name)(data.spec)
    batch = next(iter(data.dataloader("train", model.precompute_steps())))
    if model.inputs.needs_fit:
        model.inputs.fit(batch)
    if isinstance(model, zoo.FGL):
        model.fit_stages(batch)
    compiled, start = torch.compile(model.eval()), time.perf_counter()
    with torch.no_grad():
        gap = float((compiled(batch).logits - model(batch).logits).abs().max())
        waited, breaks = time.perf_counter() - start, sum(counters["graph_break"].values())
        plain, fast = (timing.seconds(lambda run=run: run(batch), 0.5) for run in (model, compiled))
    times = f"{waited:.0f} s | {plain * 1e3:.1f} ms | {plain / fast:.2f}×"
    return f"| {name} | {breaks} | {times} | {gap:.0e} |"


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| Model | Graph breaks | Compiling | Forward pass | Gain | Largest difference |")
    print("|---|--:|--:|--:|--:|--:|")
    for model in sys.argv[1:] or [name for name in MODELS if name != "Trees"]:
        print(timing.alone(measure, model), flush=True)
