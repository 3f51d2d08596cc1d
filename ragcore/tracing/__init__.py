"""Traces: where they go, their delivery, and a local Phoenix to receive them."""

from ragcore.tracing.collector import PROJECT, address, client, describe_remaining_traces, reachable, trace_url
from ragcore.tracing.delivery import Attributes, FinishedSpan, failure, flush, send

__all__ = [
    "PROJECT",
    "Attributes",
    "FinishedSpan",
    "address",
    "client",
    "describe_remaining_traces",
    "failure",
    "flush",
    "reachable",
    "send",
    "trace_url",
]
