"""A program as a `.tflite` model with one `ethos-u` operator, as TFLite Micro loads it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import flatbuffers
import numpy as np

from tosa_lower import flatbuffer
from tosa_lower import tflite_schema as schema
from tosa_lower.errors import FileError
from tosa_lower.ethosu.hw.program import Placement, Program
from tosa_lower.export import stored
from tosa_lower.flatbuffer import Corrupt, Table, item
from tosa_lower.ports import Array, Port

_OPTIONS = bytes([1, 4, 1])
"""The FlexBuffer integer 1, which the kernel insists on."""
_PLAN = "OfflineMemoryAllocation"
_PLAN_HEADER_WORDS = 3
_UNPLANNED = -1
_MEMORY_OPERANDS = 4
"""The operator's first inputs: the payload, the constants, the arena and the fast region."""
_TYPE_CODES = {name: code for code, name in schema.DTYPES.items()}


def to_bytes(program: Program) -> bytes:
    stored.require_ports_in_arena(program)
    ports = (*program.inputs, *program.outputs)
    memories = _memory_tensors(program)
    tensors = memories + [_Tensor(each.port, each.offset) for each in ports]
    plan = [0, 1, len(tensors), *(tensor.offset for tensor in tensors)]
    metadata = {
        _PLAN: np.array(plan, "<i4").tobytes(),
        stored.EXTENSION: stored.encode_extension(
            permutations=[each.port.permutation for each in ports]
        ),
    }
    indices = range(len(memories), len(tensors))
    inputs, outputs = indices[: len(program.inputs)], indices[len(program.inputs) :]
    # Without a fast region the arena is listed twice.
    operands = [0, 1, 2, len(memories) - 1, *inputs]
    writer = _Writer(program.flash_bytes)
    subgraph = writer.subgraph(tensors, operands, inputs, outputs)
    return writer.finish(subgraph, [b"", program.payload, program.constants], metadata)


def from_bytes(data: bytes, source: str) -> Program:
    """Reads our files and Vela's."""
    if flatbuffer.identifier(data) != schema.IDENTIFIER:
        raise FileError(f"{source}: this is not a .tflite file")
    with stored.reading(source):
        return stored.checked(_Reader(flatbuffer.root(data), source).program())


@dataclass(frozen=True)
class _Tensor:
    port: Port
    offset: int = _UNPLANNED
    buffer: int = 0


def _aligned(offset: int) -> int:
    return offset + -offset % stored.ALIGNMENT


def _memory_tensors(program: Program) -> list[_Tensor]:
    def memory(name: str, size: int) -> Port:
        return Port(name, (size,), "uint8")

    tensors = [
        _Tensor(memory("ethos_u_command_stream", len(program.payload)), buffer=1),
        _Tensor(memory("read_only", len(program.constants)), buffer=2),
        _Tensor(memory("scratch", program.arena_bytes), 0),
    ]
    if program.fast_bytes:
        # Behind the arena, not on top of it: a driver given no fast memory uses these bytes.
        offset = _aligned(program.arena_bytes)
        tensors.append(_Tensor(memory("scratch_fast", program.fast_bytes), offset))
    return tensors


class _Writer:
    """Each method writes one object and returns its offset."""

    def __init__(self, size_hint: int) -> None:
        self._builder = flatbuffers.Builder(size_hint + 4096)

    def finish(self, subgraph: int, buffers: list[bytes], metadata: Mapping[str, bytes]) -> bytes:
        entries = [
            self._table(
                {schema.Metadata.NAME: self._string(name)}, ints={schema.Metadata.BUFFER: index}
            )
            for index, name in enumerate(metadata, len(buffers))
        ]
        code = self._table(
            {schema.OperatorCode.CUSTOM_CODE: self._string(schema.ETHOS_U)},
            ints={schema.OperatorCode.BUILTIN_CODE: schema.CUSTOM},
            octets={schema.OperatorCode.DEPRECATED_BUILTIN_CODE: schema.CUSTOM},
        )
        contents = [self._buffer(data) for data in (*buffers, *metadata.values())]
        fields: dict[int, int] = {
            schema.Model.OPERATOR_CODES: self._tables([code]),
            schema.Model.SUBGRAPHS: self._tables([subgraph]),
            schema.Model.DESCRIPTION: self._string("Compiled by tosa-lower"),
            schema.Model.BUFFERS: self._tables(contents),
            schema.Model.METADATA: self._tables(entries),
        }
        model = self._table(fields, ints={schema.Model.VERSION: schema.VERSION})
        self._builder.Finish(model, schema.IDENTIFIER)
        return bytes(self._builder.Output())

    def subgraph(
        self, tensors: Sequence[_Tensor], operands: Sequence[int], inputs: range, outputs: range
    ) -> int:
        operator = self._table(
            {
                schema.Operator.INPUTS: self._vector(operands, "<i4"),
                schema.Operator.OUTPUTS: self._vector(outputs, "<i4"),
                schema.Operator.CUSTOM_OPTIONS: self._builder.CreateByteVector(_OPTIONS),
            }
        )
        return self._table(
            {
                schema.Subgraph.TENSORS: self._tables([self._tensor(each) for each in tensors]),
                schema.Subgraph.INPUTS: self._vector(inputs, "<i4"),
                schema.Subgraph.OUTPUTS: self._vector(outputs, "<i4"),
                schema.Subgraph.OPERATORS: self._tables([operator]),
                schema.Subgraph.NAME: self._string("main"),
            }
        )

    def _tensor(self, tensor: _Tensor) -> int:
        port = tensor.port
        fields: dict[int, int] = {
            schema.Tensor.SHAPE: self._vector(port.shape, "<i4"),
            schema.Tensor.NAME: self._string(port.name),
        }
        if port.scale is not None:
            fields[schema.Tensor.QUANTIZATION] = self._table(
                {
                    schema.Quantization.SCALE: self._vector([port.scale], "<f4"),
                    schema.Quantization.ZERO_POINT: self._vector([port.zero_point or 0], "<i8"),
                }
            )
        return self._table(
            fields,
            ints={schema.Tensor.BUFFER: tensor.buffer},
            octets={schema.Tensor.TYPE: _TYPE_CODES[port.dtype]},
        )

    def _buffer(self, data: bytes) -> int:
        if not data:
            return self._table({})
        self._builder.Prep(stored.ALIGNMENT, len(data))
        return self._table({schema.Buffer.DATA: self._builder.CreateByteVector(data)})

    def _string(self, text: str) -> int:
        return int(self._builder.CreateString(text, errors="replace"))

    def _vector(self, values: Sequence[float], dtype: str) -> int:
        return int(self._builder.CreateNumpyVector(np.array(values, dtype)))

    def _tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _table(
        self,
        offsets: Mapping[int, int],
        ints: Mapping[int, int] = {},
        octets: Mapping[int, int] = {},
    ) -> int:
        builder = self._builder
        builder.StartObject(1 + max([*offsets, *ints, *octets], default=0))
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, value in ints.items():
            builder.PrependInt32Slot(slot, value, 0)
        for slot, value in octets.items():
            builder.PrependInt8Slot(slot, value, 0)
        return int(builder.EndObject())


class _Reader:
    def __init__(self, model: Table, source: str) -> None:
        self._model, self._source = model, source
        self._subgraph = item(model.tables(schema.Model.SUBGRAPHS), 0, "subgraph")
        self._tensors = self._subgraph.tables(schema.Subgraph.TENSORS)
        self._buffers = model.tables(schema.Model.BUFFERS)

    def program(self) -> Program:
        operands = self._only_operator().vector(schema.Operator.INPUTS, "i").tolist()
        if len(operands) < _MEMORY_OPERANDS:
            raise Corrupt(f"its {schema.ETHOS_U} operator has only {len(operands)} inputs")
        payload, constants, arena, fast = operands[:_MEMORY_OPERANDS]
        # The subgraph has the model's order; the operator may have another.
        inputs = self._subgraph.vector(schema.Subgraph.INPUTS, "i").tolist()
        outputs = self._subgraph.vector(schema.Subgraph.OUTPUTS, "i").tolist()
        if not set(operands[_MEMORY_OPERANDS:]) <= set(inputs):
            raise stored.stateful(self._source)
        unused = set(inputs) - set(operands)
        placements, arena_bytes = self._placements(inputs + outputs, arena, unused)
        placements = self._with_permutations(placements)
        return Program(
            payload=self._contents(self._tensor(payload), schema.Tensor.BUFFER).tobytes(),
            constants=self._contents(self._tensor(constants), schema.Tensor.BUFFER).tobytes(),
            arena_bytes=arena_bytes,
            fast_bytes=0 if fast == arena else self._memory_bytes(fast),
            inputs=tuple(placements[: len(inputs)]),
            outputs=tuple(placements[len(inputs) :]),
        )

    def _only_operator(self) -> Table:
        codes = [schema.operator_name(c) for c in self._model.tables(schema.Model.OPERATOR_CODES)]
        operators = self._subgraph.tables(schema.Subgraph.OPERATORS)
        names = [
            item(codes, operator.scalar(schema.Operator.OPCODE_INDEX, "I"), "operator code")
            for operator in operators
        ]
        if schema.ETHOS_U not in names:
            raise FileError(
                f"{self._source}: this model is not compiled for an Ethos-U. "
                "Compile it first, with --target"
            )
        if len(names) > 1:
            counts = ", ".join(f"{count} x {name!r}" for name, count in Counter(names).items())
            raise FileError(
                f"{self._source}: only a model that is one {schema.ETHOS_U} operator can be read, "
                f"with nothing left to the CPU; found {counts}"
            )
        return operators[0]

    def _placements(
        self, indices: Sequence[int], arena: int, unused: set[int]
    ) -> tuple[list[Placement], int]:
        """The ports, and the arena's size with room for any unused input that Vela left out."""
        plan = self._metadata(_PLAN)
        if plan is None or len(plan) % 4:
            raise Corrupt(f"it has no valid {_PLAN} metadata to place its inputs and outputs")
        offsets = np.frombuffer(plan, "<i4")[_PLAN_HEADER_WORDS:].tolist()
        base = item(offsets, arena, "planned tensor")
        placements, size = [], self._memory_bytes(arena)
        for index in indices:
            port, planned = self._port(index), item(offsets, index, "planned tensor")
            offset = planned - base
            if planned == _UNPLANNED and index in unused:
                offset = _aligned(size)
                size = offset + port.nbytes
            placements.append(Placement(port, offset))
        return placements, size

    def _with_permutations(self, placements: list[Placement]) -> list[Placement]:
        extension = self._metadata(stored.EXTENSION)
        if extension is None:
            return placements
        orders = stored.field(
            stored.decode_extension(extension, self._source), "permutations", list
        )
        if len(orders) != len(placements):
            raise Corrupt(f"it has {len(orders)} permutations for {len(placements)} ports")
        return [
            replace(each, port=replace(each.port, permutation=stored.permutation(order)))
            for each, order in zip(placements, orders, strict=True)
        ]

    def _port(self, index: int) -> Port:
        tensor = self._tensor(index)
        code = tensor.scalar(schema.Tensor.TYPE, "b")
        port = Port(
            name=tensor.string(schema.Tensor.NAME),
            shape=tuple(tensor.vector(schema.Tensor.SHAPE, "i").tolist()),
            dtype=schema.DTYPES.get(code, f"number {code}"),
        )
        stored.check_port(port)
        quantization = tensor.table(schema.Tensor.QUANTIZATION)
        if quantization is None:
            return port
        scales = quantization.vector(schema.Quantization.SCALE, "f")
        zero_points = quantization.vector(schema.Quantization.ZERO_POINT, "q")
        if len(scales) != 1 or len(zero_points) != 1:
            return port
        return replace(port, scale=float(scales[0]), zero_point=int(zero_points[0]))

    def _memory_bytes(self, index: int) -> int:
        shape = self._tensor(index).vector(schema.Tensor.SHAPE, "i")
        return int(item(shape.tolist(), 0, "scratch dimension"))

    def _tensor(self, index: int) -> Table:
        return item(self._tensors, index, "tensor")

    def _contents(self, owner: Table, slot: int) -> Array:
        buffer = item(self._buffers, owner.scalar(slot, "I"), "buffer")
        return buffer.vector(schema.Buffer.DATA, "B")

    def _metadata(self, name: str) -> bytes | None:
        for entry in self._model.tables(schema.Model.METADATA):
            if entry.string(schema.Metadata.NAME) == name:
                return self._contents(entry, schema.Metadata.BUFFER).tobytes()
        return None
