"""Run the GPU tests, then measure every model on the card; prints the tables of docs/gpu.md.

    python benchmarks/gpu_check.py [tests] [small] [large]

The graphs are generated, so nothing is downloaded. It fails without a CUDA card, if a test fails,
or if a model's results on the card are not those on the CPU.
"""

import argparse
import copy
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import rivals
import torch
import yaml
from torch import Tensor
from torch_geometric.data import Data

import zoo
from datamodules import InMemory

ROOT = Path(__file__).parents[1]
MODELS = (*rivals.TWINS, "MLP", "GCN", "SAGE", "GAT", "GIN", "GPS")
RECIPES = ("IDGL", "GPM", "FGL")  # the methods that have one for Cora
CLASSES, BUDGET = 7, 0.5
TOLERANCE = 1e-3, 1e-2  # of outputs and of gradients, relative to their lengths


def generated(size: int, degree: int, features: int, density: float, split: str) -> InMemory:
    """Four in five edges stay within a class, and each class prefers some of the 0/1 features."""
    torch.manual_seed(0)
    y, source = torch.arange(size) % CLASSES, torch.arange(size).repeat(degree // 2)
    step = CLASSES * torch.randint_like(source, 1, size // CLASSES)
    step += torch.randint_like(source, CLASSES) * (torch.rand(len(source)) < 0.2)
    x = torch.rand(size, features) < 2 * density * torch.rand(CLASSES, features)[y]
    return InMemory(
        Data(x.float(), torch.stack([source, (source + step) % size]), y=y), split=split
    )


def build(name: str, data: InMemory, options: dict[str, Any]) -> tuple[zoo.Method, Data]:
    """Return a fresh model, in the form that its rival has, and a training batch, on the CPU."""
    torch.manual_seed(0)
    model = getattr(zoo, name)(data.spec, **{"preset": "classic"} | options)
    rows = data.split.train[: model.default_batch_size]
    batch = copy.copy(data.precompute(model.precompute_steps()))
    batch.update({"target_index": rows, "y": data.graph.y[rows]})
    if isinstance(model, zoo.FGL):
        model.fit_stages(batch)
    return model, batch


def on_the_card(model: zoo.Method, batch: Data) -> tuple[zoo.Method, Data]:
    return copy.deepcopy(model).cuda(), copy.copy(batch).cuda()


def measure(make: Callable[..., rivals.Trainee], *given: Any) -> tuple[float, float, int] | None:
    """Return a training step's median ms, its peak MB and its waits; None if it does not fit."""
    torch.cuda.empty_cache()
    before = torch.cuda.memory_allocated()
    try:
        module, loss = make(*on_the_card(*given))
        optimizer = torch.optim.Adam(module.train().parameters(), 1e-4, fused=True)

        def step() -> float:
            start = time.perf_counter()
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
            torch.cuda.synchronize()
            return time.perf_counter() - start

        step(), step()
        torch.cuda.reset_peak_memory_stats()
        times = [step()]
        while len(times) < 5 or sum(times) < BUDGET:
            times.append(step())
        with warnings.catch_warnings(record=True, action="always") as seen:
            torch.cuda.set_sync_debug_mode("warn")
            loss().backward()
            torch.cuda.set_sync_debug_mode("default")
    except torch.OutOfMemoryError:
        return None
    waits = sum("called a synchronizing" in str(warning.message) for warning in seen)
    peak = torch.cuda.max_memory_allocated() - before
    return 1e3 * statistics.median(times), peak / 2**20, waits


def results(model: zoo.Method, batch: Data) -> tuple[Tensor, Tensor]:
    """Return the embeddings and a gradient, in evaluation mode, where nothing is random."""
    for part in model.eval().modules():  # cuDNN differentiates only in training mode
        part.training = isinstance(part, torch.nn.RNNBase)
    output = model(batch)
    loss = sum(model.loss_terms(output, batch).values()) + output.embeddings.sin().mean()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    return output.embeddings.detach().cpu(), torch.cat([g.flatten().cpu() for g in gradients])


def differences(model: zoo.Method, batch: Data) -> list[float]:
    """Return ‖card − CPU‖ / ‖CPU‖ of the embeddings and of the gradient."""
    batch = copy.copy(batch).update({"target_index": batch.target_index[:32], "y": batch.y[:32]})
    card, cpu = results(*on_the_card(model, batch)), results(model, batch)
    return [float((a - b).norm() / b.norm()) for a, b in zip(card, cpu, strict=True)]


def table(data: InMemory, options: dict[str, Any], faults: list[str] | None) -> Iterator[str]:
    """With `faults`, it also compares with the CPU, and adds the models that differ to the list."""
    titles = ["Model", "Step", "Memory", "Waits", "Beside", "Its step", "Its memory", "Ratio"]
    titles += [] if faults is None else ["Outputs against the CPU", "Gradients"]
    yield f"| {' | '.join(titles)} |"
    yield "|---|--:|--:|--:|---" + "|--:" * (len(titles) - 5) + "|"
    for name in MODELS:
        given = build(name, data, options.get(name, {}))
        ours = measure(rivals.ours, *given)
        theirs = measure(rivals.TWINS.get(name, rivals.stock), *given)
        cells = [name, *shown(ours), f"{ours[2]}" if ours else ""]
        cells += ["plain twin" if name in rivals.TWINS else "PyG", *shown(theirs)]
        cells.append(f"{theirs[0] / ours[0]:.1f}×" if ours and theirs else "")
        if faults is not None:
            gaps = differences(*given)
            cells += [f"{gap:.0e}" for gap in gaps]
            if not all(gap <= most for gap, most in zip(gaps, TOLERANCE, strict=True)):
                faults.append(f"{name} differs from the CPU.")
        yield f"| {' | '.join(cells)} |"


def shown(measured: tuple[float, float, int] | None) -> tuple[str, str]:
    return (f"{measured[0]:,.1f} ms", f"{measured[1]:,.0f} MB") if measured else ("", "too much")


def tests(faults: list[str]) -> Iterator[str]:
    workers = min(4, os.cpu_count() or 1)
    command = [sys.executable, "-m", "pytest", "-q", f"-n{workers}", "-k", "on_a_gpu or two_gpus"]
    if subprocess.run(command, cwd=ROOT, check=False).returncode:
        faults.append("The GPU tests failed.")
    yield ""


def small(faults: list[str]) -> Iterator[str]:
    yield "A graph of Cora's size: 2,708 nodes of degree 4, with 1,433 sparse features.\n"
    recipes = {name: ROOT / "configs" / name.lower() / "cora.yaml" for name in RECIPES}
    options = {k: yaml.safe_load(v.read_text())["model"]["init_args"] for k, v in recipes.items()}
    yield from table(generated(2_708, 4, 1_433, 0.013, "140/500"), options, faults)


def large(faults: list[str]) -> Iterator[str]:
    yield "50,000 nodes of degree 20, with 128 dense features.\n"
    yield from table(generated(50_000, 20, 128, 0.4, "10/10/80"), {}, None)


def main() -> None:
    parts = {part.__name__: part for part in (tests, small, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    chosen, faults = parser.parse_args().parts, list[str]()
    if not torch.cuda.is_available():
        sys.exit(f"This check needs a CUDA card, and torch {torch.__version__} finds none here.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, float32\n", flush=True)
    with tempfile.TemporaryDirectory() as os.environ["ZOO_CACHE_DIR"]:
        for name in chosen:
            for line in parts[name](faults):
                print(line, flush=True)
            print()
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
