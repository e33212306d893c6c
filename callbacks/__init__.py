"""Diagnostics for any LightningModule that offers traces."""

from callbacks.base import Report, TraceLogger
from callbacks.graph_delta import GraphDeltaLogger
from callbacks.traces import GraphTrace

__all__ = ["GraphDeltaLogger", "GraphTrace", "Report", "TraceLogger"]
