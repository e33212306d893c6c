"""Cut a graph into parts of equal size, with few edges between them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from datamodules.edges import clean
from datamodules.errors import import_extra
from datamodules.precompute.step import Step


@dataclass(frozen=True)
class Partition(Step):
    """METIS, on the undirected and unweighted edges. Gives `part` [N], each below `count`."""

    count: int

    def compute(self, graph: Data) -> dict[str, Tensor]:
        metis = import_extra("pymetis", "partition", "--data.num_parts")
        source, target = clean(graph.edge_index, None, graph.num_nodes, directed=False)[0].numpy()
        starts = np.searchsorted(source, np.arange(graph.num_nodes + 1))
        found = metis.part_graph(
            self.count, metis.CSRAdjacency(starts, target), options=metis.Options(seed=0)
        )
        return {"part": torch.from_numpy(np.array(found.vertex_part, dtype=np.int64))}
