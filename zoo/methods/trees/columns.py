"""The columns that describe a node, and those that describe a graph."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from datamodules import Context, Descriptors, Fingerprints, Spec
from datamodules.errors import require
from datamodules.files.encoders import structure
from datamodules.files.encoders.feature_names import (
    edge_feature_names,
    feature_names,
    graph_feature_names,
)
from datamodules.graph import GraphData, one_hot
from zoo.layers.memo import Memo
from zoo.methods.trees.options import TreesOptions

_POOLS = {"sum": "sum over the nodes", "mean": "mean over the nodes", "max": "highest node"}
_SAMPLED_CELLS, _SAMPLED_ROWS = 2**25, 2**15
_GAP = -1e9  # a descriptor that RDKit cannot give lies below all that it can
_NOISE = 1e-4  # components below this share of the first are rounding errors


def rounded(values: Tensor) -> Tensor:
    """Keep 15 significant bits of float32 values that come from sums.

    Or trees would split between values that differ only by the order of the sum.
    """
    return (values.view(torch.int32) + 2**8).bitwise_and_(-(2**9)).view(torch.float32)


class NodeColumns:
    """A node's features, the SVD components of the wide ones, its edges' and its context.

    Attributes:
        described: The columns of `x` that read as a table's.
        wide: The others, such as words, but for those that were made from the edges.
        own_names: The names of `compact`'s columns.
        basis: [W, components], once fitted.
        context: The step that describes the table's columns and then the components, if any.
    """

    def __init__(self, spec: Spec, options: TreesOptions) -> None:
        names, self._edge_names = feature_names(spec), edge_feature_names(spec)
        own = len(names) - structure.width_in(spec["encoding"])
        described = spec["table_columns"]
        self.wide = sorted(set(range(own)) - set(described))
        if len(self.wide) <= options.components:
            described, self.wide = list(range(own)), []
        self.described, self.components = list(described), options.components * bool(self.wide)
        self.basis = torch.zeros(len(self.wide), self.components, dtype=torch.float32, device="cpu")
        # For links, what was made from the edges would give away the link that is being learned.
        self._raw = self.described if spec["level"] == "link" else list(range(len(names)))
        components = [f"SVD component {n + 1}" for n in range(self.components)]
        self.own_names = [names[j] for j in self.described] + components
        self.names = [names[j] for j in self._raw] + components
        self.names += [f"{name}, mean over the edges" for name in self._edge_names]
        self._compact: Memo[Tensor] = Memo()
        self.context, self.cached = None, False
        if options.context != "none":
            columns = tuple(range(len(self.own_names) if options.context == "features" else 0))
            self.context = Context(columns, spec["has_edge_weights"], spec["directed"])
            self.names += self.context.names(self.own_names)
            # A collection's would take gigabytes, and links need that of other graphs.
            whole = spec["level"] == "node" and not spec["collection"]
            self.cached = whole and not (columns and self.wide)

    def fit(self, graph: GraphData) -> None:
        """Find the basis of any wide columns, on a sample of the nodes."""
        if not self.wide:
            return
        from sklearn.utils.extmath import randomized_svd

        x, categories = graph.x, getattr(graph, "node_categories", ())
        count = max(min(_SAMPLED_CELLS // len(self.wide), _SAMPLED_ROWS), 4 * self.components)
        rows = torch.from_numpy(
            np.sort(np.random.RandomState(0).permutation(len(x))[:count])
        ).long()
        sample = self._unit(one_hot(x[rows].cpu(), categories).float()).numpy()
        matrix = sp.csr_array(sample) if np.count_nonzero(sample) < sample.size / 10 else sample
        _, values, axes = randomized_svd(matrix, self.components, n_iter=4, random_state=0)
        self.basis = torch.zeros_like(self.basis)
        self.basis[:, : len(axes)] = torch.from_numpy(axes.T * (values > _NOISE * values[0]))

    def _unit(self, x: Tensor) -> Tensor:
        return torch.nn.functional.normalize(x[:, self.wide], dim=1)

    def compact(self, x: Tensor) -> Tensor:
        """Return the described columns and the components. Shapes: [N, D] -> [N, D′]."""
        return self._compact(self._project, x, self.basis)

    def _project(self, x: Tensor, basis: Tensor) -> Tensor:
        parts = x.split(max(1, 2**22 // max(1, x.size(1))))
        z = [rounded(self._unit(part) @ basis) for part in parts]
        return torch.cat([x[:, self.described], torch.cat(z)], dim=1)

    def __call__(self, graph: Data, nodes: Tensor | slice = slice(None)) -> Tensor:
        """Return [R, F] for some nodes of a graph on the CPU."""
        x, compact = graph.x, graph.x[:, :0]
        if self.wide or not self.cached:
            compact = self.compact(x)
        parts = [x[nodes][:, self._raw], compact[nodes][:, len(self.described) :]]
        if self._edge_names:
            means = scatter(graph.edge_attr, graph.edge_index[1], 0, len(x), "mean")
            parts.append(rounded(means[nodes]))
        if self.context is not None:
            context = graph.get("context") if self.cached else None
            if context is None:
                given = Data(x if self.cached else compact, graph.edge_index)
                given.edge_weight = graph.edge_weight
                context = self.context.compute_on(given)["context"]
            parts.append(rounded(context[nodes]))
        return torch.cat(parts, dim=1)


class GraphColumns:
    """A graph's size, the sums of its edges' features, and its nodes' columns, pooled.

    Then come the user's own columns, and a molecule's descriptors and fingerprint.
    """

    def __init__(self, spec: Spec, nodes: NodeColumns, options: TreesOptions) -> None:
        self._nodes, self._edge_names = nodes, edge_feature_names(spec)
        self.names = ["nodes", "edges", *(f"{n}, sum over the edges" for n in self._edge_names)]
        self.names += [f"{name}, {how}" for how in _POOLS.values() for name in nodes.names]
        beside = {
            "graph_attr": graph_feature_names(spec),
            "descriptors": [*Descriptors.names] * options.descriptors,
            "fingerprints": [
                f"Morgan {j}" for j in range(Fingerprints.size * options.fingerprints)
            ],
        }
        self._beside = [tensor for tensor, names in beside.items() if names]
        self.names += [name for names in beside.values() for name in names]

    def __call__(self, graphs: Data, targets: Tensor) -> Tensor:
        """Return [R, F] for some of a batch's graphs."""
        count, owner = len(graphs.ptr) - 1, graphs.batch[graphs.edge_index[1]]
        parts = [graphs.ptr.diff()[:, None], owner.bincount(minlength=count)[:, None]]
        if self._edge_names:
            parts.append(scatter(graphs.edge_attr.double(), owner, 0, count, "sum"))
        rows = self._nodes(graphs).double()
        parts += [torch.segment_reduce(rows, how, offsets=graphs.ptr) for how in _POOLS]
        parts = [rounded(torch.cat(parts, dim=1).float()[targets])]
        for name in self._beside:
            require(name in graphs, f"Trees reads {name}. Take its batches from a datamodule.")
            parts.append(graphs[name][targets].float().nan_to_num(_GAP))
        return torch.cat(parts, dim=1)
