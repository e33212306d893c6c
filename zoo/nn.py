"""Each method's idea as a plain `torch.nn.Module`, in PyG's conventions.

These are the classes that the methods are built from. They need no Trainer and no datamodule.
"""

from zoo.methods.agentgfm.propagation import AgentPropagation
from zoo.methods.fgl.aggregator import ForestAggregator
from zoo.methods.gpm.network import PatternEncoder
from zoo.methods.gssc.convolution import GSSCConv
from zoo.methods.idgl.graph_learner import GraphLearner

__all__ = ["AgentPropagation", "ForestAggregator", "GSSCConv", "GraphLearner", "PatternEncoder"]
