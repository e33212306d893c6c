"""GSSC as a method."""

from collections.abc import Sequence
from typing import Any, ClassVar, cast, get_args

from torch import nn
from torch.optim import AdamW
from torch_geometric.data import Data

from callbacks import SpectrumTrace
from datamodules import Eigenpairs, RandomFeatures, ReturnProbabilities, Spec, Step
from datamodules.errors import require
from datamodules.precompute.eigenpairs import Laplacian
from zoo.core.memory import Need, Size
from zoo.core.method import Method, Output, Trace
from zoo.core.options import (
    DROPOUT,
    LOW_RATES,
    knn_steps,
    require_at_least,
    require_choice,
    require_rates,
)
from zoo.layers.encoders import EdgeEncoder, NodeEncoder, walk_settings
from zoo.layers.norm import Norm
from zoo.methods.gssc.block import Block, Layout
from zoo.methods.gssc.local import GINE, PNA, PNA_EDGE_CHANNELS, GatedGCN, Local
from zoo.methods.gssc.network import Network
from zoo.methods.gssc.operator import Gain, SelfTerm, SpectralConv
from zoo.methods.gssc.spectrum import EigenvalueNetwork, FilterTable
from zoo.methods.gssc.trace import spectrum_trace
from zoo.tasks.heads import HeadKind

_EIGENPAIRS, _PHI_CHANNELS = 16, 32
_OF_EIGENPAIRS = ("eigenpairs", "laplacian", "split_ties")
_OF_GLOBAL_BRANCH = (
    *("random_features", "phi_channels", "gain", "selection", "self_term", "degree_scaling"),
    *("output_map", "projections", "global_dropout"),
)


class GSSC(Method):
    """Graph state space convolution: message passing beside a global, spectral layer.

    Args:
        hidden_channels: The width, m.
        num_layers: The number of blocks.
        local: The message-passing layer.
        global_branch: Turn it off to see what the local branch does alone.
        eigenpairs: How many of each graph's smallest non-zero eigenpairs to use, d. Default 16.
        laplacian: Defaults to `combinatorial` for many graphs, and `normalised` for one.
        split_ties: Cut at d even inside a repeated eigenvalue, at the cost of equivariance.
        random_features: Use so many random samples per filter, and no eigenvectors.
        phi_channels: The width of the eigenvalue network, r. Default 32, or m with selection.
        gain: One filter for all channels, or one each. Default `shared`, unless with selection.
        selection: Make the positions depend on the features. Costs O(n d² m).
        self_term: The diagonal term: with its `own` two maps, with them `tied`, or `none`.
        degree_scaling: Scale the global branch's input by a + b log(1 + degree).
        output_map: Follow the global term by a linear map.
        projections: Without them the global term has no Wq, Wk, Wo or Wout.
        layout: `gps` has a residual and a norm in each branch; `simple` sums, then normalises.
        norm: Defaults to `batch` in the `gps` layout and `layer` in the `simple` one.
        gate: Learn, per block, how to weigh the two branches.
        dropout: The rate in the feed-forward networks.
        local_dropout: The rate on the local branch.
        global_dropout: The rate on the global branch.
        walk_steps: Return probabilities to give each node. Default 20 for many graphs, 0 for one.
        walk_channels: Their part of the width. Defaults to 7/16 of it.
        eigen_channels: The part of the width for LapPE, which is not sign invariant.
        head: `linear`; `halving`, which halves the width per layer; or `normalised`.
        head_layers: The depth of a head that is not linear.
        jumping_knowledge: Give the head all blocks' outputs, through a two-layer network.
        knn: For data without edges, the k of its kNN graph. Defaults to 10.
    """

    search_space: ClassVar[dict[str, Any]] = LOW_RATES | {
        "hidden_channels": [32, 64, 128],
        "num_layers": [1, 2, 4, 6],
        "dropout": DROPOUT,
        "global_dropout": DROPOUT,
    }
    optimizer_class = AdamW
    uses_edge_features = True
    uses_edge_weights = True

    def __init__(
        self,
        spec: Spec,
        *,
        hidden_channels: int = 64,
        num_layers: int = 4,
        local: Local = "gine",
        global_branch: bool = True,
        eigenpairs: int | None = None,
        laplacian: Laplacian | None = None,
        split_ties: bool = False,
        random_features: int | None = None,
        phi_channels: int | None = None,
        gain: Gain | None = None,
        selection: bool = False,
        self_term: SelfTerm = "own",
        degree_scaling: bool = True,
        output_map: bool = True,
        projections: bool = True,
        layout: Layout = "gps",
        norm: Norm | None = None,
        gate: bool = False,
        dropout: float = 0.0,
        local_dropout: float = 0.0,
        global_dropout: float = 0.0,
        walk_steps: int | None = None,
        walk_channels: int | None = None,
        eigen_channels: int = 0,
        head: HeadKind = "halving",
        head_layers: int = 3,
        jumping_knowledge: bool = False,
        knn: int | None = None,
        lr: float = 1e-3,
        weight_decay: float = 1e-5,
        **options: Any,
    ) -> None:
        super().__init__(spec, lr=lr, weight_decay=weight_decay, **options)
        m = hidden_channels
        require_at_least(1, hidden_channels=m, num_layers=num_layers, head_layers=head_layers)
        require_at_least(1, phi_channels=phi_channels, walk_channels=walk_channels)
        require_at_least(0, walk_steps=walk_steps, eigen_channels=eigen_channels)
        require_rates(dropout=dropout, local_dropout=local_dropout, global_dropout=global_dropout)
        r = phi_channels or (m if selection else _PHI_CHANNELS)
        gain = gain or ("per_channel" if selection else "shared")
        norm = norm or ("batch" if layout == "gps" else "layer")
        for name, value, kind in (
            ("local", local, Local),
            ("gain", gain, Gain),
            ("self_term", self_term, SelfTerm),
            ("layout", layout, Layout),
            ("norm", norm, Norm),
        ):
            require_choice(name, value, get_args(kind))
        require(
            not selection or (gain == "per_channel" and r == m and projections),
            "selection needs projections, gain per_channel and phi_channels = hidden_channels.",
        )
        require(projections or gain == "shared", "gain per_channel needs projections.")
        require(global_branch or not gate, "gate needs the global branch.")

        if not global_branch:
            unused = _OF_GLOBAL_BRANCH + _OF_EIGENPAIRS * (not eigen_channels)
            self.idle_options |= dict.fromkeys(unused, "without the global branch")
        if eigen_channels or (global_branch and (split_ties or random_features)):
            reason = "eigen_channels, split_ties and random_features read an arbitrary basis"
            self.check_exceptions = {"relabelling_changes_nothing": reason}
        self._steps = knn_steps(spec, knn)
        phi: EigenvalueNetwork | FilterTable | None = None
        if random_features is not None:
            require(
                not (eigenpairs or split_ties or eigen_channels or selection)
                and laplacian != "combinatorial",
                "random_features has no eigenvectors and uses the normalised Laplacian. Leave out "
                "eigenpairs, laplacian, split_ties, eigen_channels and selection.",
            )
            if global_branch:
                self._steps.append(RandomFeatures(random_features))
                phi = FilterTable(len(RandomFeatures.times), random_features, r)
        elif global_branch or eigen_channels:
            laplacian = laplacian or ("combinatorial" if spec["collection"] else "normalised")
            self.settled_options["laplacian"] = laplacian
            count = _EIGENPAIRS if eigenpairs is None else eigenpairs
            self._steps.append(Eigenpairs(count, laplacian, split_ties))
            phi = EigenvalueNetwork(r) if global_branch else None
        walk_steps, walk_channels = walk_settings(spec, m, walk_steps, walk_channels)
        self.settled_options["walk_steps"] = walk_steps
        self._steps += [ReturnProbabilities(walk_steps)] if walk_steps else []

        def block(last: bool) -> Block:
            layer: nn.Module
            if local == "gatedgcn":
                layer = GatedGCN(m, local_dropout, last)
            else:
                layer = GINE(m) if local == "gine" else PNA(m)
            conv = None
            if global_branch:
                conv = SpectralConv(
                    m,
                    r,
                    gain=gain,
                    selection=selection,
                    self_term=self_term,
                    degree_scaling=degree_scaling,
                    output_map=output_map,
                    projections=projections,
                )
            return Block(
                m,
                layer,
                conv,
                layout=layout,
                norm=norm,
                gate=gate,
                dropout=dropout,
                local_dropout=local_dropout,
                global_dropout=global_dropout,
            )

        jump = None
        if jumping_knowledge:
            jump = nn.Sequential(nn.Linear(num_layers * m, m), nn.SiLU(), nn.Linear(m, m))
        self.network = Network(
            NodeEncoder(spec, m, walk_steps, walk_channels, eigen_channels),
            EdgeEncoder(spec, PNA_EDGE_CHANNELS if local == "pna" else m),
            phi,
            [block(last=depth == num_layers - 1) for depth in range(num_layers)],
            jump,
        )
        self.head = self.task.head(m, head, head_layers)

    def precompute_steps(self) -> Sequence[Step]:
        return self._steps

    def estimate_memory(self, size: Size) -> Need:
        chosen = self.hparams
        m, depth, gine = chosen["hidden_channels"], chosen["num_layers"], chosen["local"] == "gine"
        d = sum(step.count for step in self._steps if isinstance(step, Eigenpairs))
        d += sum(s.samples * len(s.times) for s in self._steps if isinstance(s, RandomFeatures))
        kept = (4 + 3 * chosen["global_branch"]) + 3 * (chosen["layout"] == "gps")
        rows = size.nodes * (kept * depth if size.training else 5)
        if chosen["selection"] and chosen["global_branch"]:
            rows += size.nodes * d * (6 * depth if size.training else 4)
        if not gine:
            rows += size.edges * 4 * (depth if size.training else 1)
        elif self.spec["num_edge_features"] or self.spec["has_edge_weights"]:
            rows += size.edges * (depth + 1 if size.training else 2)
        stored = 4 * size.all_nodes * d
        basis = "random_features" if chosen["random_features"] else "eigenpairs"
        basis_dominates = chosen["selection"] or stored > 2 * m * rows
        names = basis if basis_dominates else "hidden_channels or --model.num_layers"
        return Need(m * rows, stored, f"Lower --model.{names}, or use GCN.")

    def forward(self, batch: Data) -> Output:
        embeddings = self.network(batch)
        return Output(self.head(embeddings, batch), embeddings)

    def trace(self, kind: type[Trace], batch: Data, **options: Any) -> Trace | None:
        if kind is not SpectrumTrace:
            return None
        return cast(Trace | None, spectrum_trace(self.network, batch, RandomFeatures.times))
