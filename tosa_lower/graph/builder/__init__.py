"""The public way to make a layer graph."""

from tosa_lower.graph.builder.control import ControlBuilder


class Builder(ControlBuilder):
    """Makes a layer graph, one method call per layer.

    Layers compute on real values: they accept quantised tensors and return float ones, and
    `quantize` says where a result is rounded. Layers that only move or pick elements keep their
    input's quantisation. A builder belongs to one thread; the graphs it makes never change.
    """
