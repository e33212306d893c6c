"""Graph data for any LightningModule: source -> graph -> split -> cached precompute -> loaders."""

from datamodules.base import GraphDataModule
from datamodules.cache import Cache
from datamodules.errors import UsageError
from datamodules.graph import NodeGraph, Split
from datamodules.precompute.knn import KNNGraph
from datamodules.precompute.step import Step
from datamodules.sources.benchmark import Benchmark
from datamodules.sources.graph_files import GraphFiles
from datamodules.sources.in_memory import InMemory
from datamodules.spec import Spec

__all__ = [
    "Benchmark",
    "Cache",
    "GraphDataModule",
    "GraphFiles",
    "InMemory",
    "KNNGraph",
    "NodeGraph",
    "Spec",
    "Split",
    "Step",
    "UsageError",
]
