"""A TFLite model on LiteRT's reference kernels, with every tensor on view."""

from collections.abc import Collection, Iterator, Sequence
from importlib.metadata import version

import numpy as np
from ai_edge_litert import interpreter as litert

from tosa_lower import tflite_schema as schema
from tosa_lower.frontends.tflite.model import Model, Operator
from tosa_lower.ports import Port
from tosa_lower.verify.source import SourceNode, Tensors, model_shape, running


class TfliteSource:
    runtime = f"LiteRT {version('ai-edge-litert')}"

    def __init__(self, data: bytes, name: str, inputs: Sequence[Port], outputs: Sequence[Port]):
        self._name, model = name, Model(data)
        with running(name, self.runtime):
            interpreter = self._interpreter = litert.Interpreter(
                model_content=data,
                experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
                experimental_preserve_all_tensors=True,
            )
            given = list(zip(inputs, interpreter.get_input_details(), strict=True))
            for port, detail in given:
                interpreter.resize_tensor_input(detail["index"], model_shape(port))
            interpreter.allocate_tensors()
        self._indices = {
            y.name: index
            for each in model.operators
            for y, index in zip(
                each.outputs, each.table.vector(schema.Operator.OUTPUTS, "i").tolist(), strict=True
            )
        }
        ports = [*given, *zip(outputs, interpreter.get_output_details(), strict=True)]
        self._indices |= {port.name: detail["index"] for port, detail in ports}
        self.input_types = {port.name: np.dtype(detail["dtype"]) for port, detail in given}
        self.nodes = list(_computed_nodes(model))
        self.output_steps = {
            each.source: x.quantization.scale
            for each in model.operators
            if each.name == "DEQUANTIZE" and each.outputs[0] in model.outputs
            if (x := each.inputs[0]) and x.quantization
        }

    def run(self, feed: Tensors, names: Collection[str]) -> Tensors:
        interpreter = self._interpreter
        with running(self._name, self.runtime):
            interpreter.reset_all_variables()
            for name, array in feed.items():
                interpreter.set_tensor(self._indices[name], array)
            interpreter.invoke()
            return {name: interpreter.get_tensor(self._indices[name]) for name in names}


def _is_hybrid(operator: Operator) -> bool:
    """LiteRT quantises a float input at run time if the weights are integers."""
    weights = operator.inputs[1] if len(operator.inputs) > 1 else None
    return bool(weights and weights.dtype == np.int8 and operator.outputs[0].dtype.kind == "f")


def _computed_nodes(model: Model) -> Iterator[SourceNode]:
    computed = set(model.inputs)
    for operator in model.operators:
        if inputs := tuple(x.name for x in operator.inputs if x and x in computed):
            computed.update(operator.outputs)
            outputs = tuple(y.name for y in operator.outputs)
            rounds = any(y.quantization for y in operator.outputs) or _is_hybrid(operator)
            yield SourceNode(operator.source, operator.name, inputs, outputs, rounds)
