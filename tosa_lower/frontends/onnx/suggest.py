"""Proposes the cut that leaves some nodes out, if they all lie in a model's head or tail."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import onnx

from tosa_lower.frontends.cuts import Cut
from tosa_lower.frontends.onnx.inputs import real_inputs
from tosa_lower.frontends.onnx.model import needed_nodes, node_name, reads

_WORK = ("Conv", "Gemm", "MatMul")
"""Operators with one of these in their name are what an NPU is for."""
_VIEWS = ("Cast", "Gather", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
_LEAST_KEPT = 2 / 3


def cut_without(graph: onnx.GraphProto, unwanted: Collection[str]) -> Cut | None:
    """None if that would leave out much of the model's work."""
    flow = _Flow(graph)
    bad = {i for i, node in enumerate(flow.nodes) if node_name(node) in unwanted}
    head: set[int] = set()
    tail: set[int] = set()
    for index in sorted(bad):
        if index not in tail:
            above, below = _reach([index], flow.parents), _reach([index], flow.children)
            if len(above & flow.work) < len(below & flow.work):
                head |= above
            else:
                tail |= below
    tail = flow.with_side_branches(tail)
    head -= tail
    kept = set(range(len(flow.nodes))) - head - tail
    if not (bad and kept) or len(kept & flow.work) < _LEAST_KEPT * len(flow.work):
        return None
    inputs = flow.crossing(head, kept)
    outputs = [name for name in flow.outputs if flow.producers.get(name) in kept]
    outputs += flow.crossing(kept, tail)
    return Cut(tuple(inputs), tuple(dict.fromkeys(outputs)) if outputs != flow.outputs else ())


def _reach(start: Iterable[int], steps: Mapping[int, set[int]]) -> set[int]:
    found = set(start)
    pending = list(found)
    while pending:
        fresh = steps[pending.pop()] - found
        found |= fresh
        pending += fresh
    return found


def _data(node: onnx.NodeProto) -> list[str]:
    return [] if node.op_type in ("Shape", "Size") else list(reads(node))


class _Flow:
    """The nodes that depend on the inputs' values, by their index, and how they connect."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.outputs = [info.name for info in graph.output]
        self.nodes: list[onnx.NodeProto] = []
        self.producers: dict[str, int] = {}
        self.parents: defaultdict[int, set[int]] = defaultdict(set)
        self.children: defaultdict[int, set[int]] = defaultdict(set)
        inputs = {info.name for info in real_inputs(graph)}
        for node in needed_nodes(graph.node, self.outputs, graph.name):
            if any(name in inputs or name in self.producers for name in _data(node)):
                index = len(self.nodes)
                self.nodes.append(node)
                self.parents[index] = {
                    self.producers[x] for x in _data(node) if x in self.producers
                }
                for parent in self.parents[index]:
                    self.children[parent].add(index)
                self.producers.update(dict.fromkeys(filter(None, node.output), index))
        self.work = {i for i, n in enumerate(self.nodes) if any(w in n.op_type for w in _WORK)}

    def with_side_branches(self, tail: set[int]) -> set[int]:
        """Takes in the nodes before the tail that only view or summarise what it reads.

        That leaves few outputs, which hold everything.
        """
        working = _reach(self.work, self.parents)
        while True:
            border = {parent for index in tail for parent in self.parents[index]} - tail
            feeding = _reach(border, self.parents) - working
            more = {child for index in border for child in self.children[index] & feeding}
            more |= {i for i in border - working if self.nodes[i].op_type in _VIEWS}
            if not more:
                return tail
            tail = tail | _reach(more, self.children)

    def crossing(self, before: set[int], after: set[int]) -> list[str]:
        read = {name for index in after for name in _data(self.nodes[index])}
        return [name for name, index in self.producers.items() if index in before and name in read]
