"""GSSC's speed and memory, as ratios taken in one run; prints tables of docs/performance.md.

    python benchmarks/gssc_speed.py [ratios] [scaling] [epoch] [--threads N]

Times are the process's CPU seconds, so that other work on the machine disturbs them less.
"""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import yaml
from timing import RATIOS, main, race, ratio, step
from torch import Tensor
from torch.optim import AdamW
from torch_geometric.data import Data
from torch_geometric.nn import GINEConv, GPSConv
from torch_geometric.transforms import AddLaplacianEigenvectorPE, AddRandomWalkPE
from torch_geometric.utils import to_undirected

from datamodules import Benchmark, Eigenpairs, ReturnProbabilities
from datamodules.graph import edge_bounds
from datamodules.serving.loaders import GraphCollator
from zoo import GSSC, SOAP
from zoo.layers.messages import Edges, two_layers
from zoo.methods.gssc import reference
from zoo.methods.gssc.basis import Basis, Tiling
from zoo.methods.gssc.block import Block
from zoo.methods.gssc.convolution import GSSCConv, Spectrum
from zoo.methods.gssc.options import GSSCOptions

R = 32


def real_batch(name: str, size: int, d: int) -> Data:
    data = Benchmark(name)
    chosen = data.split.train[torch.randperm(len(data.split.train))[:size]]
    batch = GraphCollator(data.graph, (), None)({}, chosen)
    batch.update(Eigenpairs(d).compute(batch))
    return batch


def random_graph(n: int, d: int = 32) -> Data:
    """Mean degree 6. The layer's cost does not depend on what its basis holds."""
    edge_index = to_undirected(torch.randint(n, (2, 3 * n)))
    shared = {"batch": torch.zeros(n, dtype=torch.long), "ptr": torch.tensor([0, n])}
    return Data(edge_index=edge_index, eigenvectors=torch.randn(n, d) / n**0.5, **shared)


def layer_inputs(batch: Data, m: int) -> tuple[Tensor, Spectrum]:
    """What a model prepares once per batch, for all its layers."""
    n, d = batch.eigenvectors.shape
    phi = torch.randn(len(batch.ptr) - 1, d, R, requires_grad=True)
    degree_terms = torch.cat([torch.ones(n, 1), torch.rand(n, 1)], dim=1)
    spectrum = Spectrum(Basis(batch.eigenvectors, Tiling(batch.ptr)), phi, degree_terms)
    return torch.randn(n, m, requires_grad=True), spectrum


def compare_operators(title: str, batch: Data, m: int) -> str:
    layer, (x, spectrum) = GSSCConv(m, R, None), layer_inputs(batch, m)
    z = reference.positions(batch.eigenvectors, spectrum.phi, batch.batch).detach().requires_grad_()
    return race(
        f"Operator, {title}",
        lambda: reference.padded(layer, x, z, spectrum.degree_terms[:, 1:], batch.batch),
        lambda: layer(x, spectrum),
    )


def operator() -> Iterator[str]:
    yield compare_operators("32 ZINC molecules", real_batch("ZINC", 32, 16), 64)
    yield compare_operators("128 peptides", real_batch("Peptides-func", 128, 31), 100)


def compare_blocks(title: str, batch: Data, m: int) -> Iterator[str]:
    (x, spectrum), index = layer_inputs(batch, m), batch.edge_index
    e, edges = torch.randn(index.size(1), m, requires_grad=True), Edges(index, len(x))
    forms: dict = {"local": "gine", "gain": "shared", "norm": "batch"}
    options = GSSCOptions(hidden_channels=m, phi_channels=R, dropout=0, local_dropout=0, **forms)
    ours, gps = Block(options), GPSConv(m, GINEConv(two_layers(m)), 4)
    yield race(
        f"Block against GPSConv, {title}",
        lambda: gps(x, index, batch.batch, edge_attr=e),
        lambda: ours(x, e, edges, spectrum)[0],
    )
    yield race(
        f"Operator against GINEConv, {title}",
        lambda: gps.conv(x, index, edge_attr=e),
        lambda: ours.conv(x, spectrum),
    )


def block() -> Iterator[str]:
    yield from compare_blocks("128 peptides", real_batch("Peptides-func", 128, 31), 100)
    yield from compare_blocks("10,000 nodes", random_graph(10_000), 64)


def peak_bytes(work: Callable[[], object]) -> int:
    """The most that torch's allocator held at once, beyond what it held before."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return int(torch.tensor([event.nbytes() for event in events]).cumsum(0).max())


def scale_row(n: int) -> str:
    layer, (x, spectrum) = GSSCConv(64, R, None), layer_inputs(random_graph(n), 64)
    took = step(lambda: layer(x, spectrum))
    held = peak_bytes(lambda: layer(x, spectrum).sum().backward())
    return f"| {n:,} | {took * 1e3:.1f} | {held / 2**20:.1f} |"


def scaling() -> Iterator[str]:
    yield from ("| Nodes | ms | MB |", "|--:|--:|--:|")
    yield from map(scale_row, (1_000, 3_000, 10_000, 30_000, 60_000))


def encodings() -> Iterator[str]:
    graphs = Benchmark("ZINC").graph
    union = Data(edge_index=graphs.edge_index, ptr=graphs.ptr, num_nodes=len(graphs.x))
    parts = graphs.edge_index.split(edge_bounds(graphs.edge_index, graphs.ptr).diff().tolist(), 1)
    each = [
        Data(edge_index=index - graphs.ptr[g], num_nodes=int(graphs.ptr[g + 1] - graphs.ptr[g]))
        for g, index in enumerate(parts)
    ]

    def pyg_eigenvectors(graph: Data) -> Data:
        # It raises on a graph with too few nodes. Its symmetric solver is the faster one.
        return AddLaplacianEigenvectorPE(min(16, graph.num_nodes - 1), is_undirected=True)(graph)

    for title, plain, ours in (
        ("16 eigenpairs", pyg_eigenvectors, Eigenpairs(16, "normalised")),
        ("20 return probabilities", AddRandomWalkPE(20), ReturnProbabilities(20)),
    ):
        start = time.process_time()
        list(map(plain, each))
        middle = time.process_time()
        ours.compute(union)
        yield ratio(f"{title}, all of ZINC", middle - start, time.process_time() - middle)


def ratios() -> Iterator[str]:
    yield from (*RATIOS, *operator(), *block(), *encodings())


def epoch() -> Iterator[str]:
    """The ZINC recipe's training steps, as each of our changes joins. The forms take turns."""
    config = yaml.safe_load((Path(__file__).parents[1] / "configs/gssc/zinc.yaml").read_text())
    data, ours = Benchmark(**config["data"]["init_args"]), config["model"]["init_args"]
    authors, adamw = ours | {"phi": "network", "gain": "shared"}, partial(AdamW, fused=True)
    forms = {
        "The authors' φ and gain, plain blocks, AdamW": (authors, False, adamw),
        "With compiled blocks": (authors, True, adamw),
        "And polynomials, with a gain per channel": (ours, True, adamw),
        "And SOAP, which is the recipe": (ours, True, SOAP),
    }
    runs, times = {}, defaultdict(list)
    for title, (options, compiled, optimizer) in forms.items():
        model = GSSC(data.spec, **options)
        for block in model.network.blocks:
            block.usual_form &= compiled
        runs[title] = model, optimizer(model.parameters())
    for batch in data.dataloader("train", model.precompute_steps()):
        for title, (model, optimizer) in runs.items():
            start = time.process_time()
            sum(model.loss_terms(model(batch), batch).values()).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            times[title].append(time.process_time() - start)
    # The first step compiles.
    spent = {title: statistics.mean(own[1:]) * len(own) for title, own in times.items()}
    plain = next(iter(spent.values()))
    yield from ("| An epoch of ZINC | Seconds | Ratio |", "|---|--:|--:|")
    yield from (f"| {title} | {took:.1f} | {plain / took:.2f}× |" for title, took in spent.items())


if __name__ == "__main__":
    main(__doc__, ratios, scaling, epoch)
