"""What the stored forms of a program share: our extension, and the checks on ports and sizes."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from tosa_lower.base import files
from tosa_lower.base.arrays import Shape
from tosa_lower.base.ports import Port
from tosa_lower.errors import FileError, Rule
from tosa_lower.ethosu.hw.program import UNPLANNED, CommandStream, Placement, Program, Region
from tosa_lower.formats.flatbuffer import Corrupt
from tosa_lower.formats.tflite.schema import STORED_DTYPES

EXTENSION = "tosa_lower"
"""The `.npz` key, or `.tflite` metadata name, of the JSON that Vela's formats have no place for."""
VERSION = 1
"""Raised only when older releases would misread the extension. They ignore added fields."""
ALIGNMENT = 16
"""The driver refuses a payload or a region at any other boundary."""
MAX_RANK = 32
_DTYPES = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")

PORT_PLACEMENT = Rule(
    ".tflite or .c output",
    f"inputs and outputs must lie in the arena, at multiples of {ALIGNMENT} bytes",
    "Write an .npz file instead.",
)


def require_ports_in_arena(program: Program) -> None:
    for each in (*program.inputs, *program.outputs):
        if (program.cpu_operators or program.bands) and each.offset == UNPLANNED:
            continue
        PORT_PLACEMENT.require(
            each.region == Region.ARENA and each.offset % ALIGNMENT == 0,
            f"{each.port.name!r} at offset {each.offset} of region {each.region}",
        )


@contextmanager
def reading(source: str) -> Iterator[None]:
    try:
        yield
    except Corrupt as error:
        raise FileError(f"{source}: the file is corrupt or truncated: {error}") from error


def encode_extension(**fields: object) -> bytes:
    return json.dumps({"version": VERSION, **fields}, separators=(",", ":")).encode()


def decode_extension(data: bytes, source: str) -> dict[str, Any]:
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Corrupt(f"its {EXTENSION} record is not JSON") from error
    version = field(fields, "version", int)
    if version > VERSION:
        raise FileError(
            f"{source}: it has format version {version} and this release reads up to {VERSION}. "
            "Upgrade tosa-lower"
        )
    return dict(fields)


def field(record: object, key: str, *kinds: type | None) -> Any:
    """A field of decoded JSON, which must have one of `kinds`; None allows its absence."""
    if isinstance(record, dict):
        value = record.get(key)
        if (None if value is None else type(value)) in kinds:
            return value
    raise Corrupt(f"its {EXTENSION} record has no valid {key!r}")


def integers(values: object) -> Shape:
    if not isinstance(values, list) or any(type(value) is not int for value in values):
        raise Corrupt("a shape or permutation is not a list of integers")
    return tuple(values)


def permutation(values: object) -> Shape | None:
    return None if values is None else integers(values)


def port(record: object) -> Port:
    return Port(
        name=field(record, "name", str),
        shape=integers(field(record, "shape", list)),
        dtype=field(record, "dtype", str),
        scale=field(record, "scale", float, int, None),
        zero_point=field(record, "zero_point", int, None),
        permutation=permutation(field(record, "permutation", list, None)),
    )


def stateful(source: str) -> FileError:
    return FileError(
        f"{source}: it keeps state in its arena, as Vela does. Compile its source with tosa-lower"
    )


def initialised(source: str) -> FileError:
    return FileError(
        f"{source}: firmware must give its state a first value, as Vela has it do. "
        "Compile its source with tosa-lower"
    )


def checked(program: Program) -> Program:
    """The program, if its sizes and ports make sense. The payload is the simulator's to judge."""
    _check_size(Region.ARENA, program.arena_bytes)
    dtypes = STORED_DTYPES.values() if program.cpu_operators else _DTYPES
    for stream in program.streams:
        _check_stream(stream, dtypes)
        if not 0 <= stream.arena_offset <= program.arena_bytes - stream.arena_bytes:
            raise Corrupt("a command stream's memory lies outside the arena")
    for each in (program, *program.cpu_operators):
        for placement in (*each.inputs, *each.outputs):
            _check_port(placement.port, dtypes)
            if placement.region == Region.ARENA and placement.offset != UNPLANNED:
                _check_inside(placement, program.arena_bytes)
    return program


def _check_size(region: int, size: int) -> None:
    if not 0 <= size <= files.MAX_FILE_BYTES:
        raise Corrupt(f"region {region} claims {size} bytes; the limit is 2 GiB")


def _check_stream(stream: CommandStream, dtypes: Collection[str]) -> None:
    for _, placement in stream.placements():
        _check_port(placement.port, dtypes)
    sizes = stream.region_sizes()
    for region, size in sizes.items():
        _check_size(region, size)
    if not stream.payload:
        raise Corrupt("it has no command stream")
    for _, placement in stream.placements():
        _check_inside(placement, sizes.get(placement.region, 0))


def _check_port(port: Port, dtypes: Collection[str]) -> None:
    rank = len(port.shape)
    if port.dtype not in dtypes:
        raise Corrupt(f"{port.name!r} has type {port.dtype!r}, which no Ethos-U handles")
    if rank > MAX_RANK or any(size < 0 for size in port.shape):
        raise Corrupt(f"{port.name!r} has the shape {port.shape[:MAX_RANK]}")
    if port.permutation is not None and sorted(port.permutation) != list(range(rank)):
        raise Corrupt(f"the permutation of {port.name!r} does not fit its shape")
    if port.scale is not None and not 0 < port.scale < float("inf"):
        raise Corrupt(f"{port.name!r} has the scale {port.scale}")


def _check_inside(placement: Placement, region_bytes: int) -> None:
    port, offset = placement.port, placement.offset
    if not 0 <= offset <= region_bytes - port.nbytes:
        raise Corrupt(
            f"{port.name!r}, {port.nbytes} bytes at offset {offset}, lies outside "
            f"the {region_bytes} bytes of region {placement.region}"
        )
