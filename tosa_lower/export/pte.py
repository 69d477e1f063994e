"""Reads the Ethos-U delegates of an ExecuTorch `.pte` file, whichever compiler made them."""

import struct
from collections.abc import Iterator

import numpy as np

from tosa_lower.base.ports import Port
from tosa_lower.errors import FileError
from tosa_lower.ethosu.hw.program import PERSISTENT_REGION, CommandStream, Placement, Program
from tosa_lower.export import stored
from tosa_lower.formats import flatbuffer
from tosa_lower.formats.flatbuffer import Corrupt, FlatTable

IDENTIFIER = b"ET12"
FAST_BYTES = 1 << 24
"""Firmware sizes the fast region, and the file does not say how. This is more than any has."""

# Slots of ExecuTorch's schema, by table.
_PLANS, _INLINE_DATA, _SEGMENTS = 1, 3, 4  # Program
_DELEGATES = 7  # ExecutionPlan
_BACKEND, _PROCESSED = 0, 1  # BackendDelegate
_IN_SEGMENT, _INDEX = 0, 1  # BackendDelegateDataReference
_OFFSET, _SIZE = 0, 1  # DataSegment

_FILE_HEADER = struct.Struct("<8x4s12xQ")
"""Its mark, and where the segments start."""
_BLOCK_HEADER = struct.Struct("<16sI?11x")
"""A block's name, its length, and whether it only names data that lies in another file."""
_PORT_WORDS = 9
"""Six dimensions, the element size, the offset and the region."""


def delegates(data: bytes, source: str) -> list[Program]:
    """In the order in which the file lists them. Their ports are signed, and named by position."""
    with stored.reading(source):
        return [_program(dict(_blocks(blob, source)), source) for blob in _blobs(data)]


def _blobs(data: bytes) -> Iterator[bytes]:
    root = flatbuffer.root(data)
    for plan in root.tables(_PLANS):
        for delegate in plan.tables(_DELEGATES):
            reference = delegate.table(_PROCESSED)
            if reference and delegate.string(_BACKEND) == "EthosUBackend":
                yield _referred(data, root, reference)


def _referred(data: bytes, root: FlatTable, reference: FlatTable) -> bytes:
    index = reference.scalar(_INDEX, "I")
    if not reference.scalar(_IN_SEGMENT, "b"):
        return (
            flatbuffer.item(root.tables(_INLINE_DATA), index, "delegate").vector(0, "B").tobytes()
        )
    if len(data) < _FILE_HEADER.size or (header := _FILE_HEADER.unpack_from(data))[0] != b"eh00":
        raise Corrupt("it has segments, but no header that says where")
    segment = flatbuffer.item(root.tables(_SEGMENTS), index, "segment")
    start = header[1] + segment.scalar(_OFFSET, "Q")
    return data[start : start + segment.scalar(_SIZE, "Q")]


def _blocks(blob: bytes, source: str) -> Iterator[tuple[bytes, bytes]]:
    start = _BLOCK_HEADER.size
    while start <= len(blob):
        name, length, is_external = _BLOCK_HEADER.unpack_from(blob, start - _BLOCK_HEADER.size)
        if is_external:
            raise FileError(
                f"{source}: its commands or weights lie in a .ptd file. "
                "Export it without external_block_placements"
            )
        if start + length > len(blob):
            raise Corrupt("a block of a delegate runs past its end")
        yield name.rstrip(b"\0"), blob[start : start + length]
        start += length + -length % stored.ALIGNMENT + _BLOCK_HEADER.size


def _program(blocks: dict[bytes, bytes], source: str) -> Program:
    def block(name: str) -> bytes:
        if name.encode() not in blocks:
            raise Corrupt(f"a delegate has no block '{name}'")
        return blocks[name.encode()]

    if b"persistent_init" in blocks:
        raise stored.initialised(source)
    state = Port("state", (int.from_bytes(blocks.get(b"persistent_size", b""), "little"),), "int8")
    stream = CommandStream(
        payload=block("cmd_data"),
        constants=block("weight_data"),
        arena_bytes=int.from_bytes(block("scratch_size"), "little"),
        fast_bytes=FAST_BYTES,
        inputs=_placements(block("inputs"), "input"),
        outputs=_placements(block("outputs"), "output"),
        state=(Placement(state, 0, PERSISTENT_REGION),) if state.nbytes else (),
    )
    return stored.checked(Program.of(stream))


def _placements(block: bytes, role: str) -> tuple[Placement, ...]:
    count = int.from_bytes(block[:4], "little")
    if len(block) != 4 + 4 * _PORT_WORDS * count:
        raise Corrupt(f"a delegate's list of {role}s has the wrong length")
    rows = np.frombuffer(block, "<i4", offset=4).reshape(count, _PORT_WORDS).tolist()
    return tuple(
        Placement(Port(f"{role}_{index}", tuple(shape), f"int{8 * itemsize}"), offset, region)
        for index, (*shape, itemsize, offset, region) in enumerate(rows)
    )
