"""Layers that run nested graphs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tosa_lower.graph.layers.base import Layer

if TYPE_CHECKING:
    from tosa_lower.graph.graph import Graph


@dataclass(frozen=True, eq=False)
class Branch(Layer):
    """The first input chooses a graph, which is given the other inputs."""

    chosen: "Graph"
    otherwise: "Graph"


@dataclass(frozen=True, eq=False)
class Loop(Layer):
    """Replaces the inputs with the body's results for as long as the first of them is true."""

    body: "Graph"
