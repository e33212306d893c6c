"""Graph data for any LightningModule: source -> graph -> split -> cached precompute -> loaders."""

from datamodules.base import GraphDataModule
from datamodules.cache import Cache
from datamodules.chemistry.codes import holds_molecules
from datamodules.data_options import DataOptions
from datamodules.errors import UsageError
from datamodules.graph import GraphCollection, NodeGraph, Split
from datamodules.options import Options, option, options_of
from datamodules.precompute.aligned import AlignedFeatures
from datamodules.precompute.context import Context
from datamodules.precompute.covering_walks import CoveringGraphWalks, CoveringWalks
from datamodules.precompute.eigenpairs import Eigenpairs
from datamodules.precompute.knn import KNNGraph
from datamodules.precompute.molecular import Descriptors, Fingerprints
from datamodules.precompute.random_features import RandomFeatures
from datamodules.precompute.return_probabilities import ReturnProbabilities
from datamodules.precompute.spanning_trees import Forest, SpanningTrees
from datamodules.precompute.step import Step
from datamodules.precompute.svd import SVDFeatures
from datamodules.precompute.walks import GraphWalks, Walks
from datamodules.sources.benchmark import Benchmark
from datamodules.sources.documents import Documents
from datamodules.sources.domain_shift import DomainShift
from datamodules.sources.few_shot import FewShot
from datamodules.sources.graph_files import GraphFiles
from datamodules.sources.in_memory import InMemory
from datamodules.sources.molecules import Molecules
from datamodules.spec import Spec

__all__ = [
    "AlignedFeatures",
    "Benchmark",
    "Cache",
    "Context",
    "CoveringGraphWalks",
    "CoveringWalks",
    "DataOptions",
    "Descriptors",
    "Documents",
    "DomainShift",
    "Eigenpairs",
    "FewShot",
    "Fingerprints",
    "Forest",
    "GraphCollection",
    "GraphDataModule",
    "GraphFiles",
    "GraphWalks",
    "InMemory",
    "KNNGraph",
    "Molecules",
    "NodeGraph",
    "Options",
    "RandomFeatures",
    "ReturnProbabilities",
    "SVDFeatures",
    "SpanningTrees",
    "Spec",
    "Split",
    "Step",
    "UsageError",
    "Walks",
    "holds_molecules",
    "option",
    "options_of",
]
