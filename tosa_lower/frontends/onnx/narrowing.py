"""TOSA 1.0 has no int64, so such values are computed in 32 bits."""

from tosa_lower.errors import Rule, listed
from tosa_lower.graph import Graph, Node, layers
from tosa_lower.graph.graph import merged_sources
from tosa_lower.graph.tensor import INT64

RUN_TIME = Rule("int64", "values that are computed at run time must stay within int32")
_GROWING = {"add", "mul", "pow", "product", "sub", "sum", "mean"}


def narrowing_notes(graph: Graph) -> list[str]:
    """Names the nodes whose result can leave int32 although their inputs fit it."""
    names = merged_sources(filter(_can_outgrow, graph.nodes))
    return [f"int64 {RUN_TIME.text}: {listed(names, 3)}"] if names else []


def _can_outgrow(node: Node) -> bool:
    layer = node.layer
    if not node.outputs or node.output.dtype != INT64:
        return False
    if isinstance(layer, layers.Binary | layers.Reduce):
        return layer.function in _GROWING
    return type(layer) is layers.MatMul or (type(layer) is layers.Cast and node.inputs[0].is_float)
