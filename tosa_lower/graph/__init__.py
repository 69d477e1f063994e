"""The layer graph: typed layers on tensors that carry their quantisation."""

from tosa_lower.graph.builder import Builder
from tosa_lower.graph.graph import Graph, Node
from tosa_lower.graph.layers import Layer
from tosa_lower.graph.tensor import Quantization, Tensor

__all__ = ["Builder", "Graph", "Layer", "Node", "Quantization", "Tensor"]
