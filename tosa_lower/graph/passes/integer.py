"""Turns what lies between Dequantize and Quantize into layers on quantised tensors.

Tensors inside such a region get a 16- or 32-bit quantisation that covers their worst case. The
error that this causes is bounded from node to node, and a region that could end more than half
a step off stays float.
"""

import math
from functools import partial

import numpy as np

from tosa_lower.graph import layers
from tosa_lower.graph.graph import Graph, Node, merged_sources
from tosa_lower.graph.passes.chains import Chains
from tosa_lower.graph.passes.curves import Curve, plan_curve
from tosa_lower.graph.passes.estimates import Estimate, estimate, hull
from tosa_lower.graph.tensor import Quantization, Tensor
from tosa_lower.rescale.tables import TOLERANCE

_SIXTEEN_BIT_INPUT = (
    layers.AveragePool2d,
    layers.MatMul,
    layers.MaxPool2d,
    layers.Normalize,
    layers.Resize,
    layers.Softmax,
    layers.Weighted,
)
_SHORT_MULTIPLIER = (layers.Affine, layers.AveragePool2d, layers.Resize, layers.Weighted)
"""From 16 bits to 16 these take a RESCALE of int48, whose multiplier can cost a whole step."""
_UNBOUNDED = Estimate(-math.inf, math.inf)


def make_integer(graph: Graph) -> Graph:
    quantized = any(type(node.layer) is layers.Quantize for node in graph.nodes)
    return _Regions(graph).rewrite() if quantized else graph


def _links(node: Node, root: Tensor) -> bool:
    return root.is_float and not isinstance(node.layer, layers.Quantize | layers.Dequantize)


def _is_linear(node: Node) -> bool:
    """Whether integer arithmetic computes this pointwise node with no table."""
    layer = node.layer
    if type(layer) is layers.Binary and node.output.is_float:
        by_constant = layer.function == "mul" and any(x.is_constant for x in node.inputs)
        return by_constant or layer.function in ("add", "sub", "max", "min")
    return isinstance(layer, layers.Affine | layers.Clamp)


class _Regions:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._readers = graph, graph.readers()
        self._chains = Chains(graph, _links)
        self._twins: dict[Tensor, Tensor] = {}
        """The quantised tensor that stands for each float one."""
        self._estimates: dict[Tensor, Estimate] = {}
        self._curved: set[Tensor] = set()
        self._made: dict[Tensor, int] = {}
        self._nodes: list[Node] = []

    def rewrite(self) -> Graph:
        """Adds an integer twin beside each float node; whichever nobody reads is dropped."""
        for node in self._graph.nodes:
            kind = type(node.layer)
            if kind is layers.Dequantize:
                self._begin(node)
            elif kind is layers.Quantize:
                node = self._end(node)
            elif len(node.outputs) == 1 and node.output in self._chains.roots:
                self._follow_chain(node)
            elif len(node.outputs) == 1 and node.output.is_float:
                self._twin(node)
            self._nodes.append(node)
        return self._graph.with_nodes(self._nodes)

    def _begin(self, node: Node) -> None:
        (x,) = node.inputs
        assert x.quantization
        self._twins[node.output] = x
        self._estimates[node.output] = Estimate(*x.quantization.range)

    def _end(self, node: Node) -> Node:
        (x,), quantization = node.inputs, node.output.quantization
        assert quantization
        if x in self._twins and self._estimates[x].error <= quantization.scale / 2:
            return node.rewired([self._twins[x]], node.output)
        return node

    def _rounded_to(self, y: Tensor) -> Quantization | None:
        """The quantisation that `y` is rounded to, if nothing else reads it."""
        reader, *others = self._readers[y] or [None]
        direct = reader and not others and type(reader.layer) is layers.Quantize
        return reader.output.quantization if reader and direct else None

    def _twin(self, node: Node) -> None:
        if not all(x in self._twins or x.is_constant for x in node.data_inputs):
            return
        narrow = isinstance(node.layer, _SIXTEEN_BIT_INPUT)
        operands = [self._operand(node, x, narrow) for x in node.data_inputs]
        data, inputs = [x for x, _ in operands], [known for _, known in operands]
        if all(x.is_constant for x in data) and node.inputs == node.data_inputs:
            return
        if (
            node.layer.selects
            and not node.layer.literals
            and len(data) == 1
            and data[0].quantization
        ):
            y = self._twins[node.output] = data[0].like(node.output.shape)
            self._estimates[node.output] = inputs[0]
            self._emit(node.rewired(data, y))
            return
        final = self._rounded_to(node.output)
        exact = final and not any(known.error for known in inputs) and _is_exact_alone(node, data)
        result = _UNBOUNDED if exact else estimate(node, inputs)
        if result and result.error and final and _spends_a_step(node, data[0], final):
            final = None  # The Quantize node rounds a 32-bit result instead.
        if result and not (final or inputs[0].error) and (grid := _grid_of_sum(node, data[0])):
            y = self._twins[node.output] = node.output.quantized(grid)
            self._estimates[node.output] = result._replace(error=0.0)
            self._emit(node.rewired(data, y))
        elif result and (final or math.isfinite(result.magnitude)):
            # A clamp's input is brought to the output's quantisation first, so it has to fit.
            room = hull([result, *inputs]) if node.layer.selects else result
            self._emit(
                node.rewired(data, self._define(node.output, result, final or room.holder(32)))
            )

    def _operand(self, node: Node, x: Tensor, narrow: bool) -> tuple[Tensor, Estimate]:
        if x.is_constant:
            values = x.exact()
            known = Estimate(values.min(), values.max())
            stored = x.steps and x.steps.per_tensor()
            holder = stored or known.holder(16 if narrow else 32)
            if isinstance(node.layer, layers.Weighted):  # its converter takes only integers
                x = Tensor(x.shape, np.dtype(holder.dtype), holder, holder.quantize(values))
            return x, known if stored else known.worse_by(holder.scale)
        twin, known = self._twins[x], self._estimates[x]
        if not narrow or twin.dtype.itemsize <= 2:
            return twin, known
        holder = known.holder(16)
        return self._narrowed(node, x, holder, len(self._readers[x]) == 1), known.worse_by(
            holder.scale
        )

    def _narrowed(self, node: Node, x: Tensor, quantization: Quantization, alone: bool) -> Tensor:
        """The twin of `x` in 16 bits: straight from its producer if nobody needs more."""
        twin, narrow = self._twins[x], x.quantized(quantization)
        if alone and twin in self._made:
            producer = self._nodes[self._made[twin]]
            if (
                isinstance(producer.layer, layers.Weighted)
                and producer.inputs[0].dtype.itemsize == 1
            ):
                self._emit(producer._replace(outputs=(narrow,)))
                return narrow
        self._emit(node.beside(layers.Quantize(), twin, narrow))
        return narrow

    def _follow_chain(self, node: Node) -> None:
        y = node.output
        if _is_linear(node) and self._curved.isdisjoint(node.inputs):
            return self._twin(node)
        self._curved.add(y)
        root, roots = self._chains.roots[y], self._chains.roots
        leaves = any(not r or roots.get(r.outputs[0]) is not root for r in self._readers[y])
        if leaves and y.is_float and root in self._twins:
            twin, final = self._twins[root], self._rounded_to(y)
            stored = twin.quantization if twin.dtype.itemsize <= 2 else None
            function = partial(self._chains.evaluate, y)
            if curve := plan_curve(function, self._estimates[root], stored, final):
                self._table(node, root, curve, final)
        return None

    def _table(self, node: Node, root: Tensor, curve: Curve, final: Quantization | None) -> None:
        x, roots = self._twins[root], self._chains.roots
        if x.quantization != curve.domain:
            alone = all(r and roots.get(r.outputs[0]) is root for r in self._readers[root])
            x = self._narrowed(node, root, curve.domain, alone)
        holder = final or curve.estimate.holder(32 if x.dtype.itemsize == 1 else 16)
        interpolated = x.dtype.itemsize == 2 and np.dtype(holder.dtype).itemsize == 2
        known = curve.estimate.worse_by((TOLERANCE - 1) * holder.scale * interpolated)
        y = self._define(node.output, known, holder)
        steps = np.asarray(curve.values / holder.scale + holder.zero_point)
        sources = merged_sources(self._chains.nodes(node.output))
        self._emit(Node(layers.Table(steps), (x,), (y,), sources))

    def _define(self, y: Tensor, known: Estimate, quantization: Quantization) -> Tensor:
        # A step for a 16-bit table; a few for the rescales around 32-bit arithmetic.
        steps = 0 if quantization == self._rounded_to(y) else 4 if quantization.bound else 1
        rounding = steps * quantization.scale
        self._twins[y], self._estimates[y] = y.quantized(quantization), known.worse_by(rounding)
        return self._twins[y]

    def _emit(self, node: Node) -> None:
        self._made[node.output] = len(self._nodes)
        self._nodes.append(node)


def _is_exact_alone(node: Node, data: list[Tensor]) -> bool:
    """Whether the layer's converter vouches for its own precision, given exact inputs."""
    layer = node.layer
    if isinstance(layer, layers.Weighted):
        _, weights, bias = node.inputs
        return bool(weights.steps and weights.steps.per_row() and bias.is_constant)
    if type(layer) is layers.Binary and layer.function == "div":
        return data[1].dtype.itemsize == 1
    if type(layer) is layers.Reduce:
        return layer.function in ("sum", "mean")
    return isinstance(layer, layers.MatMul | layers.Normalize | layers.Softmax) or (
        type(layer) is layers.Binary and layer.function in ("add", "sub", "mul")
    )


def _spends_a_step(node: Node, x: Tensor, final: Quantization) -> bool:
    sizes = x.dtype.itemsize, np.dtype(final.dtype).itemsize
    return isinstance(node.layer, _SHORT_MULTIPLIER) and sizes == (2, 2)


def _grid_of_sum(node: Node, x: Tensor) -> Quantization | None:
    """16 bits hold a short sum or mean of bytes exactly, which a normalisation after it needs."""
    layer = node.layer
    if type(layer) is not layers.Reduce or layer.selects or not x.quantization:
        return None
    count = x.size // node.output.size
    if x.dtype.itemsize > 1 or count * 255 >= 2**15:
        return None
    gain = 1 / count if layer.function == "mean" else 1
    return Quantization(x.quantization.scale * gain, 0, "int16")


def _only_converts(node: Node) -> bool:
    """To another layout or float type, as an output may need."""
    kinds = layers.Cast | layers.Reshape | layers.Transpose
    return isinstance(node.layer, kinds) and node.output.is_float


def float_sources(graph: Graph) -> tuple[str, ...]:
    """The source nodes that compute in float on what was quantised."""
    real: set[Tensor] = set()
    stayed = []
    for node in graph.nodes:
        if type(node.layer) is layers.Dequantize:
            real.add(node.output)
        elif type(node.layer) is not layers.Quantize and not real.isdisjoint(node.inputs):
            real.update(y for y in node.outputs if y.is_float)
            if not _only_converts(node):
                stayed.append(node)
    return merged_sources(stayed)
