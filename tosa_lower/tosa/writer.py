"""A block to a TOSA 1.0.0 flatbuffer, through Arm's serialization library."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from tosa_tools import tosa_serializer as ts

from tosa_lower.tosa.ir import ATTRIBUTES, Block, DType, Operator, Value

_ENUMERATIONS = {
    "mode": ts.ResizeMode,
    "nan_mode": ts.NanPropagationMode,
    "rounding_mode": ts.RoundingMode,
}
_SHARED_CONSTANT_BYTES = 512
"""Equal constants up to this size are stored once: zero points, shapes and tables repeat."""


def serialize(block: Block) -> bytes:
    serializer = ts.TosaSerializer(
        "", targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=False
    )
    taken = {value.name for value in (*block.inputs, *block.outputs)}
    fresh = (name for index in itertools.count() if (name := f"t{index}") not in taken)
    pending = [("main", block)]
    for region, contents in pending:
        if contents is not block:
            serializer.startRegion(region)
            serializer.addBasicBlock(region)
        writer = _BlockWriter(serializer.currRegion.currBasicBlock, fresh, pending)
        writer.write(contents, keep_names=contents is block)
    return bytes(serializer.serialize())


def _attribute(op: str, *arguments: Any) -> Any:
    attribute = ts.TosaSerializerAttribute()
    attribute.setAttribute(getattr(ts.Op, op), *arguments)
    return attribute


class _BlockWriter:
    def __init__(self, target: Any, fresh: Iterator[str], nested: list[tuple[str, Block]]) -> None:
        self._target, self._fresh, self._nested = target, fresh, nested
        self._names: dict[Value, str] = {}
        self._constants: dict[object, str] = {}

    def write(self, block: Block, keep_names: bool) -> None:
        for value in dict.fromkeys((*block.inputs, *block.outputs)):
            if value.data is None:
                self._names[value] = self._declare(value, value.name if keep_names else "")
        for operator in block.operators:
            self._target.addOperator(
                getattr(ts.Op, operator.op),
                [self._name(value) for value in operator.inputs],
                [self._name(value) for value in operator.outputs],
                _attribute(operator.op, *self._arguments(operator)),
                ts.TosaOpLocation(json.dumps(operator.sources) if operator.sources else ""),
            )
        for value in block.inputs:
            self._target.addInput(self._name(value))
        for value in block.outputs:
            self._target.addOutput(self._name(value))

    def _name(self, value: Value) -> str:
        if value not in self._names:
            small = value.data is not None and value.data.nbytes <= _SHARED_CONSTANT_BYTES
            if value.data is not None and small:
                key = value.dtype, value.shape, value.data.tobytes()
                if key not in self._constants:
                    self._constants[key] = self._declare(value)
                self._names[value] = self._constants[key]
            else:
                self._names[value] = self._declare(value)
        return self._names[value]

    def _declare(self, value: Value, name: str = "") -> str:
        name = name or next(self._fresh)
        data = None if value.data is None else np.ascontiguousarray(value.data).reshape(-1)
        if value.dtype is DType.SHAPE:
            self._target.addShape(name, value.size, data)
        else:
            self._target.addTensor(name, value.shape, getattr(ts.DType, value.dtype.name), data)
        if data is not None:
            op = "CONST_SHAPE" if value.dtype is DType.SHAPE else "CONST"
            self._target.addOperator(getattr(ts.Op, op), [], [name], _attribute(op))
        return name

    def _arguments(self, operator: Operator) -> Iterator[Any]:
        for name in ATTRIBUTES.get(operator.op, ()):
            value = operator.attributes[name]
            if name in _ENUMERATIONS:
                yield getattr(_ENUMERATIONS[name], value)
            elif isinstance(value, DType):
                yield getattr(ts.DType, value.name)
            elif isinstance(value, Block):
                self._nested.append((f"{name}_{len(self._nested)}", value))
                yield self._nested[-1][0]
            elif operator.op == "CLAMP":
                yield list(np.array(value, operator.output.dtype.numpy).tobytes())
            else:
                yield value
