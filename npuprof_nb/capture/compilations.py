"""Counting what torch.compile compiles."""

import torch


def graphs_compiled() -> int:
    """Return the number of graphs that torch.compile has made so far."""
    return int(torch._dynamo.utils.counters["stats"]["unique_graphs"])
