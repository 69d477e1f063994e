"""A program in Vela's raw `.npz` format, readable without pickle."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from math import prod

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.base.ports import Port
from tosa_lower.errors import FileError
from tosa_lower.ethosu.hw.program import STATE_REGIONS, CommandStream, Placement, Program, Region
from tosa_lower.export import stored
from tosa_lower.formats import numpy_files
from tosa_lower.formats.flatbuffer import Corrupt

_PADDED_RANK = 6
# Records index like Vela's pickled dictionaries: `quantization[0]["scale"][0]`.
_QUANTIZATION = np.dtype([("quant_type", "<U10"), ("scale", "<f4", 1), ("zero_point", "<i4", 1)])


def to_bytes(program: Program) -> bytes:
    state = [asdict(placement.port) for placement in program.state]
    extension = stored.encode_extension(
        inputs=[asdict(placement.port) for placement in program.inputs],
        outputs=[asdict(placement.port) for placement in program.outputs],
        **({"state": state} if state else {}),
    )
    fast_region = Region.FAST if program.fast_bytes else 0
    return numpy_files.to_npz(
        {
            "cmd_data": np.frombuffer(program.stream.payload, np.uint8),
            "weight_data": np.frombuffer(program.stream.constants, np.uint8),
            "weight_region": _int64(Region.CONSTANTS),
            **_scratch_keys("scratch", program.arena_bytes, Region.ARENA),
            **_scratch_keys("scratch_fast", program.fast_bytes, fast_region),
            **_port_keys("input", program.inputs),
            **_port_keys("output", program.outputs),
            **_port_keys("variable", program.state),
            # A reader pads each variable's first value with zeros, up to its size.
            "variable_data": np.zeros(len(program.state), "S1"),
            "variable_data_size": _int64([each.port.nbytes for each in program.state]),
            stored.EXTENSION: np.frombuffer(extension, np.uint8),
        }
    )


def from_bytes(data: bytes, source: str) -> Program:
    """Reads our files and Vela's. Vela's ports are signed, unquantised and named by position."""
    archive = numpy_files.Archive(data, source)
    if "cmd_data" not in archive:
        raise FileError(f"{source}: this is not an Ethos-U program: it has no array 'cmd_data'")
    with stored.reading(source):
        state = _placements(archive, "variable") if "variable_shape" in archive else ()
        if any(each.region not in STATE_REGIONS for each in state):
            raise stored.stateful(source)
        if "variable_data" in archive and any(archive["variable_data"].tobytes()):
            raise stored.initialised(source)
        inputs, outputs = _placements(archive, "input"), _placements(archive, "output")
        if stored.EXTENSION in archive:
            extension = stored.decode_extension(archive[stored.EXTENSION].tobytes(), source)
            inputs = _described(inputs, stored.field(extension, "inputs", list))
            outputs = _described(outputs, stored.field(extension, "outputs", list))
            state = _described(state, stored.field(extension, "state", list, None) or [])
        # Vela gives an absent fast region the number of the constants, or of the arena.
        has_fast = _integer(archive, "scratch_fast_region") == Region.FAST
        stream = CommandStream(
            payload=archive["cmd_data"].tobytes(),
            constants=_array(archive, "weight_data").tobytes(),
            arena_bytes=_integer(archive, "scratch_size"),
            fast_bytes=_integer(archive, "scratch_fast_size") if has_fast else 0,
            inputs=inputs,
            outputs=outputs,
            state=state,
        )
        return stored.checked(Program.of(stream))


def _int64(values: object) -> Array:
    return np.array(values, "<i8")


def _scratch_keys(name: str, size: int, region: int) -> dict[str, Array]:
    return {
        f"{name}_shape": _int64([size]),
        f"{name}_region": _int64(region),
        f"{name}_size": _int64(size),
    }


def _port_keys(role: str, placements: Sequence[Placement]) -> dict[str, Array]:
    ports = [placement.port for placement in placements]
    rank = max([_PADDED_RANK, *(len(port.shape) for port in ports)])
    quantization = [
        ("none" if port.scale is None else "per_tensor", port.scale or 0, port.zero_point or 0)
        for port in ports
    ]
    return {
        f"{role}_shape": _int64([(1,) * (rank - len(port.shape)) + port.shape for port in ports]),
        f"{role}_elem_size": _int64([np.dtype(port.dtype).itemsize for port in ports]),
        f"{role}_region": _int64([placement.region for placement in placements]),
        f"{role}_offset": _int64([placement.offset for placement in placements]),
        f"{role}_quantization": np.array(quantization, _QUANTIZATION),
    }


def _array(archive: numpy_files.Archive, key: str) -> Array:
    if key not in archive:
        raise Corrupt(f"it has no array {key!r}")
    return archive[key]


def _integers(archive: numpy_files.Archive, key: str, rank: int) -> Array:
    array = _array(archive, key)
    # An empty list is saved as floats.
    if array.shape != (0,) and (array.ndim != rank or array.dtype.kind not in "iu"):
        raise Corrupt(f"{key!r} is {array.dtype} of shape {array.shape}")
    return array


def _integer(archive: numpy_files.Archive, key: str) -> int:
    array = _integers(archive, key, 0)
    if not array.size:
        raise Corrupt(f"{key!r} is empty")
    return int(array)


def _placements(archive: numpy_files.Archive, role: str) -> tuple[Placement, ...]:
    shapes = _integers(archive, f"{role}_shape", 2)
    columns = [_integers(archive, f"{role}_{key}", 1) for key in ("elem_size", "offset", "region")]
    if any(len(column) != len(shapes) for column in columns):
        raise Corrupt(f"its {role} arrays differ in length")
    rows = zip(shapes.tolist(), *(column.tolist() for column in columns), strict=True)
    return tuple(
        Placement(Port(f"{role}_{index}", tuple(shape), f"int{8 * size}"), offset, region)
        for index, (shape, size, offset, region) in enumerate(rows)
    )


def _described(placements: Sequence[Placement], records: Sequence[object]) -> tuple[Placement, ...]:
    ports = [stored.port(record) for record in records]
    if [prod(port.shape) for port in ports] != [prod(each.port.shape) for each in placements]:
        raise Corrupt(f"its {stored.EXTENSION} record describes other ports than its arrays do")
    return tuple(replace(each, port=port) for each, port in zip(placements, ports, strict=True))
