"""The native backend: legalise, schedule, emit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tosa_lower.base.frozen import frozen
from tosa_lower.base.ports import Port
from tosa_lower.base.progress import Progress
from tosa_lower.ethosu import streaming
from tosa_lower.ethosu.emit.stream import emit
from tosa_lower.ethosu.hw import payload
from tosa_lower.ethosu.hw.program import (
    INPUT_REGION,
    OUTPUT_REGION,
    UNPLANNED,
    CommandStream,
    Placement,
    Program,
    end_to_end,
)
from tosa_lower.ethosu.hw.system import Target
from tosa_lower.ethosu.legalize import legalize
from tosa_lower.ethosu.network import Network
from tosa_lower.ethosu.operations import Buffer, Operation
from tosa_lower.ethosu.schedule.finish import finish
from tosa_lower.ethosu.schedule.goal import DoesNotFit, FrontierPoint, Goal
from tosa_lower.ethosu.schedule.model.chains import chained
from tosa_lower.ethosu.schedule.model.sequences import rows_to_columns
from tosa_lower.ethosu.schedule.result import Allocation, KernelCommand, Schedule
from tosa_lower.ethosu.schedule.rivals import rank, rivals
from tosa_lower.ethosu.schedule.scheduler import Scheduler
from tosa_lower.ethosu.schedule.weights.constants import Encoder
from tosa_lower.ethosu.sim import timeline
from tosa_lower.ethosu.state import StatefulBlock, StateSlot
from tosa_lower.tosa.ir import Block

__all__ = [
    "Allocation",
    "Compilation",
    "DoesNotFit",
    "FrontierPoint",
    "Goal",
    "compile_block",
    "compile_network",
]

_FASTEST = Goal()


@frozen()
class Compilation:
    program: Program
    network: Network
    kernels: tuple[Operation, ...]
    """For each kernel operation of the stream, the operation that it is a part of."""
    schedule: Schedule
    frontier: Callable[[], list[FrontierPoint]]
    """Searches for the other points, which takes about as long as scheduling."""
    sram_bytes: int
    """The whole arena, inputs and outputs included; with dedicated SRAM, the fast region.
    Like the frontier, it counts what the goal says is taken."""


def compile_block(
    block: Block,
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    target: Target,
    goal: Goal = _FASTEST,
    progress: Progress | None = None,
    state: Sequence[StateSlot] = (),
) -> Compilation:
    """The ports that `state` names are no ports of the program."""
    if target.separate_io_regions:
        apart = end_to_end(inputs, INPUT_REGION), end_to_end(outputs, OUTPUT_REGION)
        network = legalize(block, target, *apart)
    else:
        kept = StatefulBlock(block, inputs, outputs, state)
        network = legalize(kept.block, target, kept.inputs, kept.outputs)
    return compile_network(network, target, goal, progress)


def compile_network(
    network: Network, target: Target, goal: Goal = _FASTEST, progress: Progress | None = None
) -> Compilation:
    network = chained(network, target.architecture.limits)
    scheduled = rows_to_columns(network)
    if goal.kept or goal.addresses:
        scheduled = scheduled.among(goal.kept, goal.addresses)
    planned = streaming.with_input_copy(scheduled, goal.streamed) if goal.streamed else scheduled
    search = Scheduler(planned, target, progress)
    first, most_sram = search.draft(goal), search.most_sram(goal)
    encoder = Encoder(target.architecture)
    schedules = [finish(first, encoder, most_sram, progress)]
    others = list(rivals(search, goal, first, schedules[0].point))
    schedules += [finish(draft, encoder, most_sram, progress) for draft in others]
    results = [(each, _program(scheduled, each, target, bool(goal.streamed))) for each in schedules]

    def timed_rank(result: tuple[Schedule, Program]) -> float:
        cycles = timeline.estimate(result[1], target).cycles
        return rank(goal, result[0].point._replace(cycles=cycles))

    schedule, program = min(results, key=timed_rank) if others else results[0]
    if goal.streamed:
        schedule = streaming.with_npu_numbering(schedule)
    originals = dict(zip(scheduled.operations, network.operations, strict=True))
    kernels = tuple(
        originals.get(each.operation, each.operation)
        for each in schedule.commands
        if isinstance(each, KernelCommand) and not streaming.is_input_copy(each)
    )
    frontier = partial(_frontier, search, goal.taken_bytes)
    sram_bytes = schedule.point.sram_bytes + goal.taken_bytes
    return Compilation(program, network, kernels, schedule, frontier, sram_bytes)


def _for_driver(stream: CommandStream, target: Target) -> CommandStream:
    if target.separate_io_regions:  # what lies outside the arena is then no state
        inputs = tuple(each for each in stream.state if each.region == INPUT_REGION)
        outputs = tuple(each for each in stream.state if each.region == OUTPUT_REGION)
        stream = replace(stream, inputs=inputs, outputs=outputs, state=())
    if target.cop_format == "COP1":
        return stream
    staging_bytes = stream.fast_bytes if target.dedicated_sram else stream.arena_bytes
    wrapped = payload.as_cop2(stream.payload, staging_bytes, target.separate_io_regions)
    return replace(stream, payload=wrapped)


def _program(network: Network, schedule: Schedule, target: Target, is_streamed: bool) -> Program:
    def placed(ports: Sequence[tuple[Port, Buffer]]) -> tuple[Placement, ...]:
        addresses = schedule.port_addresses
        return tuple(Placement(port, addresses.get(buffer, UNPLANNED)) for port, buffer in ports)

    kept = (*network.placed_inputs, *network.placed_outputs)
    stream = CommandStream(
        payload=b"" if is_streamed else emit(target.architecture, schedule.commands),
        constants=schedule.constants,
        arena_bytes=schedule.arena_bytes,
        fast_bytes=schedule.fast_bytes,
        inputs=placed(network.inputs),
        outputs=placed(network.outputs),
        state=tuple(dict.fromkeys(place for place, _ in kept)),
    )
    if is_streamed:
        return streaming.in_bands(stream, schedule.commands, target.architecture)
    return Program.of(_for_driver(stream, target))


def _frontier(search: Scheduler, taken: int) -> list[FrontierPoint]:
    return [FrontierPoint(sram + taken, cycles) for sram, cycles in search.frontier()]
