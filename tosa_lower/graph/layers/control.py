"""Layers that run nested graphs."""

from typing import TYPE_CHECKING

from tosa_lower.base.frozen import frozen
from tosa_lower.graph.layers.base import Layer

if TYPE_CHECKING:
    from tosa_lower.graph.graph import Graph


@frozen(eq=False)
class Branch(Layer):
    """The first input chooses a graph, which is given the other inputs."""

    chosen: "Graph"
    otherwise: "Graph"


@frozen(eq=False)
class Loop(Layer):
    """Replaces the inputs with the body's results for as long as the first of them is true."""

    body: "Graph"
