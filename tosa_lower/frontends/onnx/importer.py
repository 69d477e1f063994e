"""Walks an ONNX graph, calling one function per node."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from inspect import Parameter, signature
from typing import Any

import onnx

from tosa_lower.errors import FileError, Problem, Refused, Rule, Unsupported
from tosa_lower.frontends.onnx.inputs import Input, declared_dims, element_type, fixed_inputs
from tosa_lower.frontends.onnx.model import Source, needed_nodes, node_name
from tosa_lower.frontends.onnx.operators import find_operator
from tosa_lower.graph import Builder, Graph, Tensor
from tosa_lower.graph.layers import Refusal
from tosa_lower.ports import Array

OLDEST_OPSET = 6
OPSET = Rule(
    "Opsets",
    f"from {OLDEST_OPSET} to the newest that the installed onnx package knows",
    "Convert the model with onnx.version_converter.",
)
KNOWN = Rule("Operators", "the operator is supported", "`tosa-lower ops` lists those that are.")
ATTRIBUTE = Rule("Attributes", "each is understood", "Export the model without it.")
CONSTANT = Rule(
    "Shapes, axes and quantisation parameters",
    "they are known at compile time",
    "Make this input an initializer.",
)
WELL_FORMED = Rule("Every node", "it is valid ONNX", "Check the model with onnx.checker.")

OperatorFunction = Callable[..., Tensor | Sequence[Tensor | None]]
"""Takes the importer, the node's inputs in order (None if absent) and its attributes by name."""
_MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


def import_model(
    source: Source,
    input_shapes: Mapping[str, Sequence[int]],
    operators: Mapping[str, OperatorFunction],
) -> tuple[Graph, list[str]]:
    """The layer graph, and notes for the user. A `Refusal` stands for each refused node."""
    graph = source.model.graph
    if not graph.output:
        raise FileError(f"{source.name}: this is not an ONNX model: it has no outputs")
    inputs, notes = fixed_inputs(graph, input_shapes)
    g = Importer(source, inputs, operators)
    where: tuple[str, ...] = ()
    try:
        OPSET.require(OLDEST_OPSET <= g.opset <= onnx.defs.onnx_opset_version(), g.opset)
        tensors = []
        for name, shape, dtype in inputs:
            where = (name,)
            tensors.append(g.input(name, shape, dtype))
        where = ()
        results = g.run_graph(graph, dict(zip((x.name for x in inputs), tensors, strict=True)))
        outputs = {info.name: y for info, y in zip(graph.output, results, strict=True) if y}
        if len(outputs) < len(results) and not g.problems:
            raise FileError(f"{source.name}: an output is listed twice")
        return g.finish(outputs), notes
    except Unsupported as broken:
        raise Refused([*g.problems, broken.at(where)]) from None


@cache
def _attribute_names(function: OperatorFunction) -> frozenset[str] | None:
    """None if the function passes its attributes on to another."""
    parameters = signature(function).parameters.values()
    if any(p.kind is Parameter.VAR_KEYWORD for p in parameters):
        return None
    return frozenset(p.name for p in parameters if p.kind is Parameter.KEYWORD_ONLY)


class Importer(Builder):
    """The builder that operator functions get, with what they may ask about the current node."""

    def __init__(
        self, source: Source, inputs: Sequence[Input], operators: Mapping[str, OperatorFunction]
    ) -> None:
        super().__init__()
        self.source, self._model_inputs, self._operators = source, inputs, operators
        versions = {entry.domain: entry.version for entry in source.model.opset_import}
        self.opset: int = versions.get("", versions.get("ai.onnx", onnx.defs.onnx_opset_version()))
        self.node = onnx.NodeProto()
        self.problems: list[Problem] = []
        self._scope: ChainMap[str, Tensor | None] = ChainMap()
        """None stands for a result of a refused node whose shape is unknown."""

    def known(self, x: Tensor) -> Array:
        """The contents of an input that has to be a constant."""
        CONSTANT.require(x.is_constant, "an input computed at run time")
        return x.data

    def ints(self, x: Tensor) -> list[int]:
        return [int(n) for n in self.known(x).ravel().tolist()]

    def run_graph(self, graph: onnx.GraphProto, given: Mapping[str, Tensor]) -> list[Tensor | None]:
        """Adds the layers of a graph, which also sees the names of the graphs around it."""
        names = {proto.name: self.source.tensor(proto) for proto in graph.initializer}
        return self.run_nodes(graph.node, names | dict(given), [info.name for info in graph.output])

    def run_nodes(
        self, nodes: Sequence[onnx.NodeProto], given: Mapping[str, Tensor], outputs: Sequence[str]
    ) -> list[Tensor | None]:
        outer = self._scope, self.node, self.sources
        self._scope = self._scope.new_child(dict(given))
        try:
            for node in needed_nodes(nodes, outputs, self.source.name):
                self.node, self.sources = node, (node_name(node),)
                self._scope.maps[0].update(zip(node.output, self._results(node), strict=False))
            return [self._read(name, "an output") for name in outputs]
        finally:
            self._scope, self.node, self.sources = outer

    def _read(self, name: str, reader: str) -> Tensor | None:
        try:
            return self._scope[name]
        except KeyError:
            raise FileError(
                f"{self.source.name}: nothing produces {name!r}, which {reader} needs"
            ) from None

    def _results(self, node: onnx.NodeProto) -> Sequence[Tensor | None]:
        reader = f"node '{self.sources[0]}'"
        inputs = [self._read(name, reader) if name else None for name in node.input]
        try:
            function, attributes = self._function(node)
            if self.problems and any(n and not x for n, x in zip(node.input, inputs, strict=True)):
                return self._stand_ins(node, inputs, self.problems[-1])
            if node.op_type != "DequantizeLinear":
                # To ONNX, a quantised tensor is plain integers.
                inputs = [x and self.reinterpret(x, None) for x in inputs]
            result = function(self, *inputs, **attributes)
            results = [result] if isinstance(result, Tensor) else list(result)
            for index, name in enumerate(node.output):
                if name and not any(results[index : index + 1]):
                    raise KNOWN.broken(f"a use of its output '{name}'")
            return results
        except Unsupported as broken:
            problem = broken.at(self.sources, node.op_type)
        except _MALFORMED as error:
            problem = WELL_FORMED.broken(error).at(self.sources, node.op_type)
        self.problems.append(problem)
        return self._stand_ins(node, inputs, problem)

    def _function(self, node: onnx.NodeProto) -> tuple[OperatorFunction, dict[str, Any]]:
        domain = "" if node.domain == "ai.onnx" else node.domain
        name = f"{domain}.{node.op_type}" if domain else node.op_type
        function = self._operators.get(name) or find_operator(domain, node.op_type)
        if function is None:
            raise KNOWN.broken(name)
        attributes = {a.name: self.source.attribute(a) for a in node.attribute}
        understood = _attribute_names(function)
        if understood is not None and (strange := attributes.keys() - understood):
            raise ATTRIBUTE.broken(", ".join(f"{key}={attributes[key]}" for key in sorted(strange)))
        return function, attributes

    def _stand_ins(
        self, node: onnx.NodeProto, inputs: Sequence[Tensor | None], problem: Problem
    ) -> list[Tensor | None]:
        """Results for a refused node, so that the nodes after it are checked as well."""
        results = [self._inferred.get(name) for name in node.output]
        results = [y and y.like(y.shape) for y in results]
        self.add_node(Refusal(problem), [x for x in inputs if x], [y for y in results if y])
        return results

    @cached_property
    def _inferred(self) -> dict[str, Tensor]:
        """What ONNX's own shape inference knows."""
        model = onnx.ModelProto()
        model.CopyFrom(self.source.model)
        del model.graph.input[:]
        for x in self._model_inputs:
            code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(x.name, code, x.shape))
        try:
            graph = onnx.shape_inference.infer_shapes(model).graph
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, *_MALFORMED):
            return {}
        found = {}
        for info in (*graph.value_info, *graph.output):
            dims, dtype = declared_dims(info), element_type(info)
            shape = tuple(dim for dim in dims or () if isinstance(dim, int))
            if dims is not None and len(shape) == len(dims) and dtype is not None:
                found[info.name] = Tensor(shape, dtype)
        return found
