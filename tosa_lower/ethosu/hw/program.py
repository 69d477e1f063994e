"""What firmware is handed: segments that run one after another, over one plan of memory."""

from collections.abc import Iterable, Iterator
from dataclasses import field, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from tosa_lower.base.frozen import frozen
from tosa_lower.base.ports import Port, Role
from tosa_lower.ethosu.hw.limits import ALIGNMENT

if TYPE_CHECKING:
    from tosa_lower.formats.tflite.model import TfliteOperator, TfliteSubgraph, TfliteTensor

UNPLANNED = -1
"""The offset of a tensor that only the CPU uses, and that TFLite Micro finds room for; or of
an input that comes in bands."""


class Region(IntEnum):
    CONSTANTS = 0
    ARENA = 1
    FAST = 2
    STATE = 3
    """Keeps its bytes between runs, which the arena does not. It starts as zeros."""


INPUT_REGION, OUTPUT_REGION = 3, 4
"""Linux runtimes keep the ports apart from the arena. Such a program has no state."""
PERSISTENT_REGION = 5
"""Where ExecuTorch's runtime keeps state. It takes the place of `Region.STATE`."""
STATE_REGIONS = (Region.STATE, PERSISTENT_REGION)


@frozen()
class Placement:
    """Where a port lies."""

    port: Port
    offset: int
    region: int = Region.ARENA

    @property
    def identity(self) -> tuple[str, int]:
        """What segments agree on when they mean one tensor."""
        return self.port.name, self.offset

    def overlaps(self, other: "Placement") -> bool:
        start = max(self.offset, other.offset)
        stop = min(self.offset + self.port.nbytes, other.offset + other.port.nbytes)
        planned = UNPLANNED not in (self.offset, other.offset)
        return planned and self.region == other.region and start < stop


def end_to_end(ports: Iterable[Port], region: int) -> tuple[Placement, ...]:
    """The ports in order from the start of a region, each aligned."""
    placements, end = [], 0
    for port in ports:
        placements.append(Placement(port, end + -end % ALIGNMENT, region))
        end = placements[-1].offset + port.nbytes
    return tuple(placements)


@frozen(kw_only=True)
class PlacedPorts:
    """What a program, or a segment of it, reads and writes."""

    inputs: tuple[Placement, ...]
    outputs: tuple[Placement, ...]
    state: tuple[Placement, ...] = ()

    def placements(self) -> Iterator[tuple[Role, Placement]]:
        for role, side in zip(Role, (self.inputs, self.outputs, self.state), strict=True):
            yield from ((role, placement) for placement in side)

    def in_arena(self) -> tuple[tuple[Placement, ...], tuple[Placement, ...]]:
        """The inputs and the outputs, with offsets from the start of the whole arena."""
        return self.inputs, self.outputs

    def port_regions(self) -> dict[int, int]:
        """The size of each region that holds nothing but inputs, or nothing but outputs."""
        ends = (
            (each.region, each.offset + each.port.nbytes) for each in (*self.inputs, *self.outputs)
        )
        return dict(sorted(end for end in ends if end[0] in (INPUT_REGION, OUTPUT_REGION)))

    @property
    def state_region(self) -> int:
        is_persistent = any(each.region == PERSISTENT_REGION for each in self.state)
        return PERSISTENT_REGION if is_persistent else Region.STATE

    @property
    def state_bytes(self) -> int:
        """Of the state region. Vela keeps state in the arena instead."""
        own = (each for each in self.state if each.region in STATE_REGIONS)
        return max((each.offset + each.port.nbytes for each in own), default=0)


@frozen()
class CommandStream(PlacedPorts):
    """One call of the driver. Its commands and ports count addresses from `arena_offset`."""

    payload: bytes
    """The driver's header, which names the NPU configuration, then the commands."""
    constants: bytes
    arena_bytes: int
    fast_bytes: int
    """The size of the dedicated SRAM region; 0 in the other memory modes."""
    arena_offset: int = 0
    """Where the program's plan puts this stream's part of the arena."""
    lists_its_reads: bool = True
    """Vela's streams also take data from each other that is no port of theirs."""

    def region_sizes(self) -> dict[int, int]:
        return {
            Region.CONSTANTS: len(self.constants),
            Region.ARENA: self.arena_bytes,
            Region.FAST: self.fast_bytes,
            self.state_region: self.state_bytes,
            **self.port_regions(),
        }

    def in_arena(self) -> tuple[tuple[Placement, ...], tuple[Placement, ...]]:
        inputs, outputs = (
            tuple(replace(each, offset=self.arena_offset + each.offset) for each in side)
            for side in (self.inputs, self.outputs)
        )
        return inputs, outputs


@frozen()
class CpuOperator(PlacedPorts):
    """One call of a TFLite kernel. Its ports count addresses from the start of the whole arena.

    They stand for the operator's `planned_inputs` and `planned_outputs`, in order.
    """

    operator: "TfliteOperator[Any]" = field(compare=False)
    reason: str = field(default="", compare=False)
    """Why it is not on the NPU."""

    def tensors(self) -> "list[tuple[TfliteTensor, Placement]]":
        planned = [*self.operator.planned_inputs, *self.operator.planned_outputs]
        return list(zip(planned, (*self.inputs, *self.outputs), strict=True))

    @property
    def constants(self) -> set[bytes]:
        return {x.contents.tobytes() for x in self.operator.inputs if x}


@frozen()
class InputBand(PlacedPorts):
    """Rows that firmware writes between two streams, of an input that has no planned place.

    Its one input is that whole input, and its one output the rows, as [rows, elements].
    """

    first_row: int

    @property
    def place(self) -> Placement:
        return self.outputs[0]

    @property
    def rows(self) -> int:
        return self.place.port.shape[0]

    @property
    def row_bytes(self) -> int:
        return self.place.port.nbytes // self.rows


Segment = CommandStream | CpuOperator | InputBand


@frozen()
class Program(PlacedPorts):
    segments: tuple[Segment, ...]
    arena_bytes: int
    source: "TfliteSubgraph[Any] | None" = field(default=None, compare=False)
    """Its signatures and its file's metadata are carried into a `.tflite`."""

    @classmethod
    def of(cls, stream: CommandStream) -> "Program":
        """The program that is one stream."""
        inputs, outputs, state = stream.inputs, stream.outputs, stream.state
        return cls((stream,), stream.arena_bytes, inputs=inputs, outputs=outputs, state=state)

    @property
    def streams(self) -> tuple[CommandStream, ...]:
        return tuple(each for each in self.segments if isinstance(each, CommandStream))

    @property
    def cpu_operators(self) -> tuple[CpuOperator, ...]:
        return tuple(each for each in self.segments if isinstance(each, CpuOperator))

    @property
    def bands(self) -> tuple[InputBand, ...]:
        """If there are any, each stream goes on where the last left off. The first then lists
        the other inputs, and the last the outputs."""
        return tuple(each for each in self.segments if isinstance(each, InputBand))

    @property
    def keeps_state(self) -> bool:
        """On the NPU, or in the variables of CPU operators."""
        return bool(self.state) or any(each.operator.may_keep_state for each in self.cpu_operators)

    @property
    def stream(self) -> CommandStream:
        """Of a program that is one stream and nothing else."""
        (only,) = self.segments
        assert isinstance(only, CommandStream)
        return only

    def unwritten_reads(self) -> Iterator[Placement]:
        """The inputs of segments, and the outputs, that do not find their tensor in its place."""
        held = list(self.inputs)
        for segment in (*self.segments, None):
            reads, writes = (self.outputs, ()) if segment is None else segment.in_arena()
            found = {(each.identity, each.port.nbytes) for each in held}
            yield from (each for each in reads if (each.identity, each.port.nbytes) not in found)
            held = [x for x in held if not any(map(x.overlaps, writes))] + list(writes)

    @property
    def fast_bytes(self) -> int:
        return max((each.fast_bytes for each in self.streams), default=0)

    @property
    def payload_bytes(self) -> int:
        payloads = [each.payload for each in self.streams]
        return sum(map(len, set(payloads) if self.bands else payloads))  # C shares equal ones

    @property
    def constants_bytes(self) -> int:
        """Segments with equal constants share one copy."""
        of_kernels = (each.constants for each in self.cpu_operators)
        return sum(map(len, {each.constants for each in self.streams}.union(*of_kernels)))

    @property
    def flash_bytes(self) -> int:
        return self.payload_bytes + self.constants_bytes
