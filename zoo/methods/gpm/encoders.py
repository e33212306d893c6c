"""From walks to vectors: ρ_s reads what a walk met, and ρ_a where it crossed itself."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data

from zoo.layers import devices
from zoo.layers.dropout import dropout
from zoo.layers.encoders import embedding
from zoo.layers.linear import Linear
from zoo.layers.memo import Memo
from zoo.layers.norm import BatchNorm
from zoo.layers.precision import recur, repeat_rows
from zoo.layers.sparse import Matrix, compress
from zoo.methods.gpm.options import PatternOptions
from zoo.methods.gpm.transformer import FeedForward
from zoo.methods.gpm.walks import DrawnWalks, distinct_rows, first_visits

Table = tuple[Tensor, ...]  # all that can be computed once for each distinct input, each [U, d]

_ENTRIES_AT_ONCE = 2**19  # of a chunk's positions, so that its activations stay in the cache


class Widths(NamedTuple):
    """The columns of what a walk meets, and how a batch holds them.

    Attributes:
        encoding: The name of the batch's tensor whose first columns are the `positions`.
        recurring: Whether the same features return in every step, so that compressing them pays.
    """

    nodes: int
    edges: int = 0
    positions: int = 0
    encoding: str = "pe"
    node_categories: Sequence[int] = ()
    edge_categories: Sequence[int] = ()
    recurring: bool = False


class Inputs(nn.Module):
    """h = W [x ‖ pe ‖ e] + b, once per distinct position. Where no edge led there, e = 0."""

    def __init__(self, widths: Widths, options: PatternOptions) -> None:
        super().__init__()
        width, size = options.hidden_channels, widths.positions
        self.options, self.widths = options, widths
        self.features = embedding(widths.nodes, width, widths.node_categories)
        self.positions = nn.Linear(size, width, bias=False) if size else None
        self.norm = BatchNorm(size) if options.encoding_norm and size else None
        self.edges = None
        if widths.edges:
            self.edges = embedding(widths.edges, width, widths.edge_categories)
            self.edges.register_parameter("bias", None)
        self._compressed: Memo[Matrix] = Memo()

    def forward(self, batch: Data, walks: DrawnWalks) -> tuple[Tensor, Tensor]:
        """Return the distinct inputs [U, d], and each position's row among them [R, m, T]."""
        size = len(batch.x)
        if self.edges is None:
            nodes, tokens = walks.nodes.unique(return_inverse=True)
            return self._nodes(batch, nodes), tokens
        # An edge also tells the node that it leads to.
        met = walks.nodes.where(walks.edges < 0, walks.edges + size)
        names, tokens = met.unique(return_inverse=True)
        starts, edges = names[names < size], names[names >= size] - size
        nodes, row = torch.cat([starts, batch.edge_index[1, edges]]).unique(return_inverse=True)
        arrivals = F.pad(self.edges(batch.edge_attr[edges]), (0, 0, len(starts), 0))
        return repeat_rows(self._nodes(batch, nodes), row) + arrivals, tokens

    def _nodes(self, batch: Data, nodes: Tensor) -> Tensor:
        sparse = self.widths.recurring and not devices.is_gpu(nodes.device)  # its rows cost a wait
        x = self._compressed(compress, batch.x) if sparse else batch.x
        # An evaluation's many walks often meet most nodes, whose wide rows are dear to copy.
        most = not self.training and 2 * len(nodes) > len(batch.x)
        weight = self.features.weight.T
        if most:
            h = (x @ weight).index_select(0, nodes)
        else:
            h = dropout(x[nodes], self.options.input_dropout, self.training) @ weight
        h = h if self.features.bias is None else h + self.features.bias
        return h if self.positions is None else h + self.positions(self.encoding(batch, nodes))

    def encoding(self, batch: Data, nodes: Tensor) -> Tensor:
        """Return the nodes' positional encodings, pe."""
        columns = batch[self.widths.encoding][:, : self.widths.positions]
        # Over all nodes, so that the statistics do not depend on which of them the walks met.
        columns = columns if self.norm is None else self.norm(columns.to(self.norm.weight.dtype))
        return columns[nodes].to(batch.x.dtype)


class Summary(nn.Module):
    """Linear(mean over positions), perhaps of a GRU's outputs. Shapes: [W, t, D] -> [W, d]."""

    def __init__(self, in_channels: int, width: int, recurrent: bool) -> None:
        super().__init__()
        self.gru = nn.GRU(in_channels, width, batch_first=True) if recurrent else None
        self.output = Linear(width if recurrent else in_channels, width)

    def forward(self, sequences: Tensor) -> Tensor:
        if self.gru is None:
            return self.output(sequences.mean(1))
        size = max(1, _ENTRIES_AT_ONCE // (sequences.size(1) * self.gru.hidden_size))
        whole = self.training or devices.is_gpu(sequences.device)
        chunks = [sequences] if whole else sequences.split(size)
        return self.output(torch.cat([recur(self.gru, chunk).mean(1) for chunk in chunks]))


class Anonymous(Summary):
    """Reads the rows of Z, with Z_ij = [v_i = v_j] and zeros in the columns past the cut."""

    def __init__(self, length: int, width: int, recurrent: bool) -> None:
        super().__init__(length, width, recurrent)
        self.length = length

    def encode(self, nodes: Tensor, weight: float) -> Tensor:
        """Return weight · ρ_a: [W, t] -> [W, d]. On the CPU, each distinct path is read once."""
        if devices.is_gpu(nodes.device):
            return weight * self._read(nodes)
        paths, inverse = distinct_rows(first_visits(nodes), self.length)
        return repeat_rows(weight * self._read(paths), inverse)

    def _read(self, paths: Tensor) -> Tensor:
        loops = (paths[:, :, None] == paths[:, None]).to(self.output.weight.dtype)
        return self(F.pad(loops, (0, self.length - paths.size(1))))


class SemanticSummary(nn.Module):
    """A `Summary` of the inputs that a walk met. It is called as `SemanticTransformer` is."""

    def __init__(self, width: int, recurrent: bool) -> None:
        super().__init__()
        self.summary = Summary(width, width, recurrent)

    def table(self, inputs: Tensor) -> Table:
        return (inputs,)

    def encode(self, table: Table, tokens: Tensor, kept: int) -> Tensor:
        if self.summary.gru is None:
            return self.summary.output(F.embedding_bag(tokens[:, :kept], table[0]))
        return self.summary(_gather(table[0], tokens[:, :kept]))


class SemanticTransformer(nn.Module):
    """One post-norm layer with one head and no position signal, then the mean over positions.

    Only the first `kept` positions serve as keys. Keys have no bias, which softmax would cancel.
    """

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.query, self.value, self.output = (Linear(width, width) for _ in range(3))
        self.key = nn.Linear(width, width, bias=False)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.feed_forward = FeedForward(width, dropout)

    def table(self, inputs: Tensor) -> Table:
        """The inputs; the queries times Wk, so that inputs serve as keys; the values times Wo."""
        queries = self.query(inputs) @ (self.key.weight * inputs.size(1) ** -0.5)
        return inputs, queries, self.value(inputs) @ self.output.weight.T

    def encode(self, table: Table, tokens: Tensor, kept: int) -> Tensor:
        """Shapes: tokens [W, t], which number the rows of the `table` -> [W, d]."""
        if devices.is_gpu(tokens.device):
            return (
                self._finish(self._attend(table, tokens, kept)).unflatten(0, tokens.shape).mean(1)
            )
        # Walks that met the same inputs in any order agree. In training they share their dropout.
        parts = [part.sort(1).values for part in tokens.tensor_split([kept], dim=1)]
        tokens, inverse = distinct_rows(torch.cat(parts, dim=1), len(table[0]))
        size = max(1, _ENTRIES_AT_ONCE // (tokens.size(1) * table[0].size(1)))
        chunks = [tokens] if self.training else tokens.split(size)
        means = [self._mean_over_distinct(table, chunk, kept) for chunk in chunks]
        return repeat_rows(torch.cat(means), inverse)

    def _mean_over_distinct(self, table: Table, tokens: Tensor, kept: int) -> Tensor:
        """Equal inputs within a sorted walk give equal outputs, so each is finished once."""
        new = F.pad(tokens.diff(dim=1) != 0, (1, 0), value=True).flatten()
        outputs = self._finish(self._attend(table, tokens, kept, new.nonzero()[:, 0]))
        return F.embedding_bag((new.cumsum(0) - 1).view_as(tokens), outputs)

    def _attend(
        self, table: Table, tokens: Tensor, kept: int, rows: Tensor | None = None
    ) -> Tensor:
        """Return h + attention, for all W t positions or for those `rows` of them."""
        inputs, queries, values = table
        h = _gather(inputs, tokens)
        weights = (_gather(queries, tokens) @ h[:, :kept].mT).softmax(2)
        mixed = dropout(weights, self.dropout, self.training) @ _gather(values, tokens[:, :kept])
        h, mixed = h.flatten(0, 1), mixed.flatten(0, 1)
        if rows is not None:
            h, mixed = repeat_rows(inputs, tokens.flatten()[rows]), mixed.index_select(0, rows)
        return h + dropout(mixed + self.output.bias, self.dropout, self.training)

    def _finish(self, h: Tensor) -> Tensor:
        h = self.first_norm(h)
        return self.second_norm(h + self.feed_forward(h))


def _gather(table: Tensor, tokens: Tensor) -> Tensor:
    return repeat_rows(table, tokens.flatten()).unflatten(0, tokens.shape)
