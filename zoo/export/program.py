"""Trace a fitted network by `torch.export`, check the program, and write it."""

import logging
from collections.abc import Sequence
from contextlib import redirect_stderr
from copy import deepcopy
from inspect import Parameter, Signature
from io import BytesIO, StringIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch_geometric.data import Data

from datamodules import holds_molecules
from datamodules.atomic import atomic_path
from datamodules.errors import UsageError, require
from datamodules.graph import one_hot
from zoo import compat
from zoo.core.method import Method
from zoo.export import graph_steps
from zoo.layers.exporting import plain_operations

log = logging.getLogger(__name__)

TOLERANCE = 1e-4
"""On probabilities, and on values in units of the target's deviation."""
_MOLECULES = ("CC(=O)Oc1ccccc1C(=O)O", "CCN(CC)CC", "c1ccncc1", "OCC1CCOC1", "CC(C)Cc1ccc(Cl)cc1")
_FIRST = ("x", "edge_index", "edge_attr", "edge_weight", "ptr", "edge_label_index")
_IMPLIED = ("batch", "target_index", "row_index", "context")


class _Program(nn.Module):
    """Maps the named tensors of a batch to what `model(data)` returns."""

    def __init__(self, model: Method, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

        def forward(*tensors: Tensor) -> Tensor:
            return self.predict(dict(zip(names, tensors, strict=True)))

        # The program's inputs are named after these.
        kind = Parameter.POSITIONAL_OR_KEYWORD
        vars(forward)["__signature__"] = Signature([Parameter(name, kind) for name in names])
        self.forward = forward

    def predict(self, tensors: dict[str, Tensor]) -> Tensor:
        model, batch = self.model, Data(**tensors)
        nodes = batch.target_index = torch.arange(batch.x.size(0), device=batch.x.device)
        if model.spec["has_edges"] and "edge_index" in batch:
            graph_steps.clean(batch, model.spec["directed"])
        if model.inputs.context is not None:
            batch.context = graph_steps.context(model.inputs.context, batch)
        if "ptr" in batch:
            batch.batch = torch.searchsorted(batch.ptr, nodes, right=True) - 1
        if model.spec["level"] == "graph":
            batch.target_index = torch.arange(batch.ptr.size(0) - 1, device=nodes.device)
        elif model.task.links:
            batch.target_index = batch.edge_label_index.T
        return model.task.in_units(model(batch).logits)


def export(model: Method, path: Path) -> dict[str, Tensor]:
    """Write the program of a model, and return its example inputs, which are made up."""
    name = type(model).__name__
    require(path.suffix == ".pt2", f"The output must be a .pt2 file, not {path.name}.")
    require(not model.not_exportable, f"{name} cannot be exported: {model.not_exportable}.")
    require(
        not model.task.link_paths,
        f"This {name} cannot be exported: a compiled kernel counts the paths between a link's "
        "ends. Fit it with --model.link_paths false.",
    )
    model = deepcopy(model).cpu().float().eval().requires_grad_(False)
    with torch.no_grad():
        (example, _), (other, expected) = _made_up(model, (23, 14, 19)), _made_up(model, (37, 9))
        names = _needed(model, example)
        program = _traced(_Program(model, names), example)
        found = program.module()(*(other[each] for each in names))
    gap = float(((found - expected) / torch.tensor(model.spec.get("target_std", 1))).abs().max())
    require(
        gap <= TOLERANCE * max(1, float(expected.abs().max())),
        f"{name} cannot be exported: on a graph of another size, its program is off by {gap:.2g}.",
    )
    for node in program.graph.nodes:  # they name the files of this machine
        node.meta.pop("stack_trace", None)
    torch.export.save(program, buffer := BytesIO())
    with atomic_path(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())
    if model.spreader.choice is not None:
        log.info("The program holds no training labels, and so does not spread them.")
    return {each: example[each] for each in names}


def _traced(program: _Program, example: dict[str, Tensor]) -> ExportedProgram:
    free: Any = {n: {int(n.endswith("_index")): Dim.AUTO} for n in program.names}
    free |= {name: {} for name in program.names if len(example[name]) == 1}  # of the one graph
    given = tuple(example[name].clone() for name in program.names)
    try:
        # A failure would print the whole graph.
        with plain_operations(), compat.tracing_sizes_of_one(), redirect_stderr(StringIO()):
            traced = torch.export.export(program, given, dynamic_shapes=free, strict=False)
    except Exception as error:
        reason = f"{type(error).__name__}: {str(error).strip().splitlines()[0]:.200}"
    else:
        x = next(node for node in traced.graph.nodes if node.name == "x").meta["val"]
        if not str(x.size(0)).isdecimal():
            return traced
        reason = "its code fixes the number of nodes, as len(x) does in place of x.size(0)"
    raise UsageError(f"{type(program.model).__name__} cannot be exported: {reason}.")


def _needed(model: Method, example: dict[str, Tensor]) -> list[str]:
    """Name the inputs, without the steps' results that the model turns out not to read."""
    unread: tuple[str, ...] = () if model.uses_edges else ("edge_index", "edge_attr", "edge_weight")
    unread += ("edge_attr",) * (model.uses_edge_features is False)
    unread += ("edge_weight",) * (model.uses_edge_weights is False)
    names = [name for name in _FIRST if name in example and name not in unread]
    for name in sorted(example.keys() - {*_FIRST, *_IMPLIED}):
        rest = {key: tensor for key, tensor in example.items() if key != name}
        try:
            model(Data(**rest))
        except (AttributeError, KeyError, UsageError):
            names.append(name)
    return names


def _made_up(model: Method, sizes: Sequence[int]) -> tuple[dict[str, Tensor], Tensor]:
    """Return a batch's tensors and its predictions. A user's own rows would leak with the file."""
    spec, random = model.spec, torch.Generator().manual_seed(sizes[0])
    graphs = [_random_graph(model, size, random) for size in sizes]
    if holds_molecules(spec):
        texts = _MOLECULES[:3] if len(sizes) == 3 else _MOLECULES[3:]
        graphs = [
            Data(graph_attr=g.get("graph_attr"), smiles=t)
            for g, t in zip(graphs, texts, strict=True)
        ]
    batch = model.batch_of(graphs if spec["collection"] else graphs[:1])
    tensors = {name: value for name, value in batch if isinstance(value, Tensor)}
    return tensors, model.task.in_units(model(batch).logits)


def _random_graph(model: Method, size: int, random: torch.Generator) -> Data:
    def rows(count: int, width: int, categories: Sequence[int] = ()) -> Tensor:
        if not categories:
            return torch.randn(count, width, generator=random)
        codes = torch.randint(2**30, (count, len(categories)), generator=random)
        return one_hot(codes % torch.tensor(categories), categories)

    spec, count = model.spec, 2 * size + 1
    graph = Data(rows(size, spec["num_features"], spec["node_categories"]))
    if spec["has_edges"]:
        graph.edge_index = torch.randint(size, (2, count), generator=random)
    if spec["num_edge_features"]:
        graph.edge_attr = rows(count, spec["num_edge_features"], spec["edge_categories"])
    if spec["has_edge_weights"]:
        graph.edge_weight = rows(count, 1)[:, 0].exp()
    if width := spec.get("num_graph_features"):
        graph.graph_attr = rows(1, width)
    if model.task.links:
        graph.edge_label_index = torch.randint(size, (2, 7), generator=random)
    return graph
