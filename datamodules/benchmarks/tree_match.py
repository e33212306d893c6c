"""TreeNeighborsMatch (Alon and Yahav, 2021), regenerated from its description."""

import math

import numpy as np
import torch

from datamodules.graph import GraphCollection, Split

TREES = 4000


def generate(depth: int) -> GraphCollection:
    """Full binary trees, with edges from parent to child. No tree occurs twice.

    Leaf i has the key i and a value, and the values are a permutation. The root has one key, and
    its label is that leaf's value. No other node is labelled. Code 0 means no key, or no value.
    """
    leaves, size = 2**depth, 2 ** (depth + 1) - 1
    count, random = min(TREES, leaves * math.factorial(leaves)), np.random.RandomState(0)
    drawn: dict[tuple[int, ...], None] = {}
    while len(drawn) < count:
        drawn[(random.randint(leaves), *random.permutation(leaves).tolist())] = None
    examples = torch.tensor(list(drawn))
    keys, values = examples[:, 0], examples[:, 1:]
    x, y = torch.zeros(count, size, 2, dtype=torch.uint8), torch.full((count, size), -1)
    x[:, 0, 0], y[:, 0] = keys + 1, values[torch.arange(count), keys]
    x[:, -leaves:, 0], x[:, -leaves:, 1] = torch.arange(leaves) + 1, values + 1
    ptr, children = torch.arange(count + 1) * size, torch.arange(1, size)
    tree = torch.stack([(children - 1) // 2, children])
    return GraphCollection(
        x=x.flatten(0, 1),
        y=y.flatten(),
        ptr=ptr,
        edge_index=(tree[:, None] + ptr[:-1, None]).flatten(1),
        level="node",
        target_kind="multiclass",
        classes=[str(value) for value in range(leaves)],
        node_categories=(leaves + 1, leaves + 1),
        splits=[Split(*torch.arange(count).tensor_split([count * 8 // 10, count * 9 // 10]))],
    )
