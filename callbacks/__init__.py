"""Diagnostics for any LightningModule that offers traces."""

from callbacks.base import Report, TraceLogger
from callbacks.graph_delta import GraphDeltaLogger
from callbacks.spectrum import SpectrumLogger
from callbacks.traces import GraphTrace, SpectrumTrace

__all__ = [
    "GraphDeltaLogger",
    "GraphTrace",
    "Report",
    "SpectrumLogger",
    "SpectrumTrace",
    "TraceLogger",
]
