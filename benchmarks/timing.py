"""What the speed benchmarks share: clocks, rows of ratios and a command line."""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

RATIOS = ["| Measure | Plain | Ours | Ratio |", "|---|--:|--:|--:|"]


def seconds(work: Callable[[], object], budget: float) -> float:
    """The median of at least three calls, after one that is not counted."""
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return statistics.median(times)


def step(forward: Callable[[], Tensor], budget: float = 1.5) -> float:
    gradient = torch.randn_like(forward())
    return seconds(lambda: forward().backward(gradient), budget)


def race(title: str, plain: Callable[[], Tensor], ours: Callable[[], Tensor]) -> str:
    """Take turns, so that a slow spell of the machine hits both sides."""
    rounds = [(step(plain, 0.3), step(ours, 0.3)) for _ in range(5)]
    return ratio(title, *map(statistics.median, zip(*rounds, strict=True)))


def ratio(title: str, plain: float, ours: float) -> str:
    return f"| {title} | {plain * 1e3:,.1f} ms | {ours * 1e3:,.1f} ms | {plain / ours:.1f}× |"


def alone(measure: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call `measure` in a process of its own, so that the peak memory is its own."""
    spawn = multiprocessing.get_context("spawn")
    with spawn.Pool(1, torch.set_num_threads, (torch.get_num_threads(),)) as pool:
        return pool.apply(measure, arguments, keywords)


def main(description: str | None, *tables: Callable[[], Iterator[str]]) -> None:
    """Print the tables that the command line names, or all."""
    parts = {table.__name__: table for table in tables}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(parts)}")
    torch.set_num_threads(options.threads)
    for name in options.parts:
        torch.manual_seed(0)
        for line in parts[name]():
            print(line, flush=True)
        print()
