"""A TFLite model on LiteRT's reference kernels, with every tensor on view."""

from collections.abc import Collection, Iterator, Sequence
from importlib.metadata import version

import numpy as np
from ai_edge_litert import interpreter as litert  # type: ignore[import-untyped]

from tosa_lower import flatbuffer
from tosa_lower import tflite_schema as schema
from tosa_lower.ports import Port
from tosa_lower.verify.source import SourceNode, Tensors, model_shape, running


class TfliteSource:
    runtime = f"LiteRT {version('ai-edge-litert')}"

    def __init__(self, data: bytes, name: str, inputs: Sequence[Port], outputs: Sequence[Port]):
        self._name = name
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
        ports = [*given, *zip(outputs, interpreter.get_output_details(), strict=True)]
        self._details = {each["index"]: each for each in interpreter.get_tensor_details()}
        self._names = _unique_names(self._details, {d["index"]: p.name for p, d in ports})
        self._indices = {name: index for index, name in self._names.items()}
        self._indices |= {port.name: detail["index"] for port, detail in ports}
        self.input_types = {port.name: np.dtype(detail["dtype"]) for port, detail in given}
        self.nodes = list(self._computed_nodes(data))
        self.output_steps = {
            node.outputs[0]: self._scale(self._indices[node.inputs[0]])
            for node in self.nodes
            if node.kind == "DEQUANTIZE" and node.rounds
        }

    def run(self, feed: Tensors, names: Collection[str]) -> Tensors:
        interpreter = self._interpreter
        with running(self._name, self.runtime):
            interpreter.reset_all_variables()
            for name, array in feed.items():
                interpreter.set_tensor(self._indices[name], array)
            interpreter.invoke()
            return {name: interpreter.get_tensor(self._indices[name]) for name in names}

    def _scale(self, index: int) -> float:
        return float(self._details[index]["quantization"][0])

    def _computed_nodes(self, data: bytes) -> Iterator[SourceNode]:
        model = flatbuffer.root(data)
        codes = model.tables(schema.Model.OPERATOR_CODES)
        computed = {self._indices[name] for name in self.input_types}
        for operator in model.tables(schema.Model.SUBGRAPHS)[0].tables(schema.Subgraph.OPERATORS):
            inputs = [i for i in operator.vector(schema.Operator.INPUTS, "i") if i in computed]
            outputs = operator.vector(schema.Operator.OUTPUTS, "i").tolist()
            if inputs and outputs:
                computed.update(outputs)
                kind = schema.operator_name(
                    codes[operator.scalar(schema.Operator.OPCODE_INDEX, "I")]
                )
                yield SourceNode(
                    self._details[outputs[0]]["name"] or self._names[outputs[0]],
                    kind,
                    tuple(self._names[index] for index in inputs),
                    tuple(self._names[index] for index in outputs),
                    rounds=any(map(self._scale, inputs if kind == "DEQUANTIZE" else outputs)),
                )


def _unique_names(details: dict[int, dict[str, str]], ports: dict[int, str]) -> dict[int, str]:
    """TFLite lets tensors share a name, or have none."""
    names, taken = dict(ports), set(ports.values())
    for index, detail in details.items():
        name = detail["name"]
        taken.add(
            names.setdefault(index, name if name and name not in taken else f"tensor {index}")
        )
    return names
