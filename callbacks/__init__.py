"""Diagnostics for any LightningModule that offers traces."""

from callbacks.attention import AttentionLogger
from callbacks.base import Report, TraceLogger
from callbacks.graph_delta import GraphDeltaLogger
from callbacks.spectrum import SpectrumLogger
from callbacks.traces import GraphTrace, PatternTrace, SpectrumTrace

__all__ = [
    "AttentionLogger",
    "GraphDeltaLogger",
    "GraphTrace",
    "PatternTrace",
    "Report",
    "SpectrumLogger",
    "SpectrumTrace",
    "TraceLogger",
]
