"""Writes the rounding of activations into a graph: for good, or so that each run can choose it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.graph import Graph, Node, Quantization, Tensor, layers
from tosa_lower.graph.tensor import FLOAT32, INT16
from tosa_lower.quantize.placement import ScaleGroup, StoredTensors
from tosa_lower.quantize.runtime.operators import FakeQuantize

Scales = Mapping[ScaleGroup, Quantization]
Parameters = Mapping[Tensor, tuple[Tensor, ...]]
"""By a layer's result: its inputs, with the constants among them rounded."""
_BOUNDS = {"low": FLOAT32, "high": FLOAT32, "scale": FLOAT32, "zero point": INT16}


class RoundedGraph(NamedTuple):
    graph: Graph
    twins: Mapping[Tensor, Tensor]
    """What each float activation is after rounding."""


def quantized(stored: StoredTensors, weights: Parameters, scales: Scales) -> RoundedGraph:
    def rounding(x: Tensor, sources: tuple[str, ...]) -> list[Node]:
        producer = stored.producers.get(x)
        if x in stored.selected and producer and type(producer.layer) is layers.Transpose:
            return []
        group, clamps = stored.groups[x], []
        steps = x.quantized(scales[group])
        is_symmetric = scales[group].dtype == "int8" and not scales[group].zero_point
        if is_symmetric and group in stored.as_weights and producer and x not in stored.selected:
            limit = scales[group].range[1]  # the backend needs proof that there is no -128
            clamps = [Node(layers.Clamp(-limit, limit), (x,), (x.like(x.shape),), sources)]
            x = clamps[0].output
        return [
            *clamps,
            Node(layers.Quantize(), (x,), (steps,), sources),
            Node(layers.Dequantize(), (steps,), (x.like(x.shape),), sources),
        ]

    whole = {y: _with_whole_bias(inputs, stored, scales) for y, inputs in weights.items()}
    return _rewritten(stored, whole, rounding)


def _with_whole_bias(
    inputs: tuple[Tensor, ...], stored: StoredTensors, scales: Scales
) -> tuple[Tensor, ...]:
    """In counts of the accumulator. A finer bias would be added afterwards, in 32-bit passes."""
    x, weights, *bias = inputs
    if not (bias and weights.steps and x in stored.groups):
        return inputs
    unit = weights.steps.scale.ravel().astype(np.float64) * scales[stored.groups[x]].scale
    return x, weights, Tensor.of((np.rint(bias[0].exact() / unit) * unit).astype(FLOAT32))


class AdjustableGraph:
    """The quantised graph in float, with each group's quantisation as further inputs."""

    def __init__(self, stored: StoredTensors, weights: Parameters) -> None:
        self._names = {
            group: [f"bound {index} {bound}" for bound in _BOUNDS]
            for index, group in enumerate(stored.distinct_groups())
        }
        inputs = {
            name: Tensor((), dtype)
            for names in self._names.values()
            for name, dtype in zip(names, _BOUNDS.values(), strict=True)
        }

        def rounding(x: Tensor, sources: tuple[str, ...]) -> list[Node]:
            bounds = (inputs[name] for name in self._names[stored.groups[x]])
            node = Node(FakeQuantize(), (x, *bounds), (x.like(x.shape),), sources)
            return [] if x in stored.selected else [node]

        graph, twins = _rewritten(stored, weights, rounding)
        self.rounded = RoundedGraph(graph._replace(inputs={**graph.inputs, **inputs}), twins)

    def feeds(self, scales: Scales) -> dict[str, Array]:
        found: dict[str, Array] = {}
        for group, names in self._names.items():
            values = (*scales[group].range, scales[group].scale, scales[group].zero_point)
            found |= dict(zip(names, map(np.array, values, _BOUNDS.values()), strict=True))
        return found


def _rewritten(
    stored: StoredTensors,
    weights: Parameters,
    rounding: Callable[[Tensor, tuple[str, ...]], list[Node]],
) -> RoundedGraph:
    graph, nodes, twins = stored.graph, list[Node](), dict[Tensor, Tensor]()

    def add_rounding(x: Tensor, sources: tuple[str, ...]) -> None:
        if x in stored.groups and (added := rounding(x, sources)):
            nodes.extend(added)
            twins[x] = added[-1].output

    for name, x in graph.inputs.items():
        add_rounding(x, (name,))
    for node in graph.nodes:
        inputs = tuple(
            x if stored.continues_chain(x, node) else twins.get(x, x)
            for x in weights.get(node.output, node.inputs)
        )
        nodes.append(node._replace(inputs=inputs))
        for y in node.outputs:
            add_rounding(y, node.sources)
    outputs = {name: twins.get(y, y) for name, y in graph.outputs.items()}
    return RoundedGraph(
        Graph(graph.inputs, outputs, (), state=graph.state).with_nodes(nodes), twins
    )
