"""GPM's speed and memory, as ratios taken in one run; prints tables of docs/performance.md.

    python benchmarks/gpm_speed.py [network] [sampler]

It uses one thread. Each side of the network runs in a process of its own, for its peak memory.
"""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from datamodules import Benchmark, Walks
from zoo import GPM
from zoo.methods.gpm import reference
from zoo.runs.scoring import peak_memory_mb

# The reference needs gigabytes for a batch of 256, and is quicker per node on a small one.
PLAIN_BATCH = 8
EVALUATED = 256


def seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return statistics.median(times)


def measure(plain: bool, scale_mode: str) -> tuple[float, float, float]:
    """Return the seconds of a training epoch and of an evaluation, and the peak memory."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    data = Benchmark("Cora")
    model = GPM(data.spec, preset="classic", hidden_channels=256, scale_mode=scale_mode)
    if plain:
        model.network.embed = partial(reference.embed, model.network)
    graph, optimizer = (
        data.precompute(model.precompute_steps()),
        torch.optim.AdamW(model.parameters()),
    )

    def on(nodes: torch.Tensor) -> Data:
        return graph.update({"target_index": nodes, "y": data.graph.y[nodes]})

    def train() -> None:
        batch = on(data.split.train)
        optimizer.zero_grad()
        model.loss_terms(model.train()(batch), batch)["task"].backward()
        optimizer.step()

    @torch.no_grad()
    def evaluate() -> None:
        for nodes in data.split.val[:EVALUATED].split(PLAIN_BATCH if plain else EVALUATED):
            model.eval()(on(nodes))

    train()
    return seconds(train, 5), seconds(evaluate, 1 if plain else 3), peak_memory_mb()


def network() -> Iterator[str]:
    yield from ("| Measure | `scale_mode` | Plain | Ours | Ratio |", "|---|---|--:|--:|--:|")
    titles = ("Training epoch, 140 nodes", f"Evaluating {EVALUATED} nodes", "Peak memory")
    for mode in ("truncate", "mask"):
        with ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
        ) as pool:
            sides = list(pool.map(measure, (True, False), (mode, mode)))
        for title, plain, ours in zip(titles, *sides, strict=True):
            shown = "{:,.0f} MB" if title == titles[2] else "{:.2f} s"
            cells = title, f"`{mode}`", shown.format(plain), shown.format(ours)
            yield f"| {' | '.join(cells)} | {plain / ours:.1f}× |"


def sampler() -> Iterator[str]:
    yield from ("| Million steps a second | Unbiased | p = 0.5, q = 2 |", "|---|--:|--:|")
    size = 200_000
    for title, edge_index, count in (
        ("Cora", Benchmark("Cora").graph.edge_index, 128),
        ("200,000 nodes of mean degree 10", to_undirected(torch.randint(size, (2, 5 * size))), 16),
    ):
        graph = Data(edge_index=edge_index, num_nodes=int(edge_index.max()) + 1)
        steps = graph.num_nodes * count * 8 / 1e6
        # The median leaves out the call that compiles.
        works = (partial(Walks(count, 8, p, 1 / p).compute, graph) for p in (1, 0.5))
        yield f"| {title} | {' | '.join(f'{steps / seconds(work, 3):.0f}' for work in works)} |"


def main() -> None:
    parts = {part.__name__: part for part in (network, sampler)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for name in parser.parse_args().parts:
        print(*parts[name](), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
