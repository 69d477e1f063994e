"""Schedules the NPU's parts within one plan of memory, and links all segments into a program."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tosa_lower.base.ports import Port
from tosa_lower.errors import Refused, Rule
from tosa_lower.ethosu.backend import DoesNotFit, Goal
from tosa_lower.ethosu.hw.program import UNPLANNED, CpuOperator, Placement, Program, Segment
from tosa_lower.ethosu.hw.system import Target
from tosa_lower.ethosu.state import plan_state, state_bytes
from tosa_lower.formats.tflite import schema
from tosa_lower.pipeline.compiling import Compiled
from tosa_lower.pipeline.lowering import Lowered
from tosa_lower.pipeline.partitioned.arena import Arena, SegmentTensors, total_bytes
from tosa_lower.pipeline.partitioned.segments import CpuPart, NpuPart, Parts

_LARGEST_ARENA = 2**31 - 1
ARENA = Rule(
    "CPU operators", "a .tflite file can plan at most 2 GiB of tensors", "Check the input shapes."
)
_SPARE = 1.05
"""With this much more SRAM there anyway, a small stream is worth scheduling again, for speed."""
_WASTE = 1.01
"""An arena this much larger than any segment needs is worth planning the other way too."""


class LinkedProgram(NamedTuple):
    program: Program
    streams: tuple[Compiled, ...]
    """Each NPU segment as a program of its own."""
    sram_bytes: int


class Linker:
    def __init__(
        self, parts: Parts, target: Target, compile_part: Callable[[Lowered, Goal], Compiled]
    ) -> None:
        self._parts, self._compile = parts, compile_part
        self._in_sram = not target.dedicated_sram
        """Whether the arena and the state count."""
        self._npu = {at: each for at, each in enumerate(parts.segments) if type(each) is NpuPart}
        self._unplanned = _sized_by_kernels(parts)
        self._state = plan_state(next(iter(self._npu.values())).lowered.state)
        self._peak = self._arena().peak() if self._in_sram else []
        self._least = self._in_sram * (total_bytes(self._peak) + state_bytes(self._state))
        self._crowding = [(port.name, port.nbytes) for port in self._peak]
        """What to show if the limit is not met."""

    def link(self, goal: Goal) -> LinkedProgram:
        if goal.sram is None:
            return min(self._plans(goal), key=lambda each: each.sram_bytes)
        plans = self._plans(goal) if self._least <= goal.sram else []
        if fitting := [each for each in plans if each.sram_bytes <= goal.sram]:
            return fitting[0]
        # The same whatever the limit, so that the figure reported is one that compiles.
        smallest = self.link(Goal("size"))
        if smallest.sram_bytes > goal.sram:
            live = sorted(self._crowding, key=lambda entry: -entry[1])
            raise DoesNotFit(goal.sram, smallest.sram_bytes, live)
        return smallest

    def _plans(self, goal: Goal) -> list[LinkedProgram]:
        """The heaviest stream places its tensors as it likes, and the rest fits around them.

        If that leaves gaps, a second plan packs the streams' tensors before any is scheduled.
        """
        plans = []
        for ports_first in (False, True):
            try:
                plans.append(plan := self._plan(goal, ports_first))
            except DoesNotFit as misfit:
                if goal.sram is None:
                    raise
                self._crowding = misfit.live
                continue
            ideal = max(self._least, *(each.sram_bytes for each in plan.streams))
            if plan.sram_bytes <= (ideal * _WASTE if goal.sram is None else goal.sram):
                break
        return plans

    def _plan(self, goal: Goal, ports_first: bool) -> LinkedProgram:
        arena, streams, taken = self._arena(), {}, self._least
        if ports_first:
            arena.place(port for time in self._npu for port in arena.alive(time))
        for time in sorted(self._npu, key=lambda time: -_weight(self._npu[time])):
            addresses = {port.name: at for port, at in arena.fixed(time).items()}
            own = replace(
                goal,
                is_frugal=True,
                kept=tuple(arena.outlasting(time)),
                addresses=addresses,
            )
            compiled = streams[time] = self._scheduled(self._npu[time].lowered, own, taken)
            taken, stream = max(taken, compiled.sram_bytes), compiled.program.stream
            offsets = {each.port.name: each.offset for each in (*stream.inputs, *stream.outputs)}
            arena.addresses |= {port: offsets[port.name] for port in arena.alive(time)}
        arena.place_rest()
        if arena.nbytes > _LARGEST_ARENA:
            raise Refused(
                [ARENA.broken(f"{arena.nbytes:,} bytes").at(x.name for x in arena.peak())]
            )
        program = self._program(arena, streams)
        sram_bytes = program.arena_bytes + program.state_bytes if self._in_sram else taken
        in_order = (_alone(streams[time], self._npu[time]) for time in sorted(streams))
        return LinkedProgram(program, tuple(in_order), sram_bytes)

    def _scheduled(self, lowered: Lowered, goal: Goal, taken: int) -> Compiled:
        compiled = self._compile(lowered, goal)
        if (
            goal.optimise == "size"
            and compiled.compilation
            and compiled.sram_bytes * _SPARE < taken
        ):
            with suppress(DoesNotFit):
                roomy = self._compile(lowered, replace(goal, optimise="performance", sram=taken))
                return min(compiled, roomy, key=lambda each: each.cycles)
        return compiled

    def _arena(self) -> Arena:
        def planned(each: Parts | NpuPart | CpuPart) -> SegmentTensors:
            return SegmentTensors(
                each.inputs, [y for y in each.outputs if y not in self._unplanned]
            )

        return Arena(planned(self._parts), list(map(planned, self._parts.segments)))

    def _program(self, arena: Arena, streams: Mapping[int, Compiled]) -> Program:
        def placed(ports: Iterable[Port]) -> tuple[Placement, ...]:
            return tuple(Placement(port, arena.addresses.get(port, UNPLANNED)) for port in ports)

        segments: list[Segment] = []
        for time, part in enumerate(self._parts.segments):
            inputs, outputs = placed(part.inputs), placed(part.outputs)
            if isinstance(part, CpuPart):
                reason = part.problem.rule
                segments.append(CpuOperator(part.operator, reason, inputs=inputs, outputs=outputs))
            else:
                stream = streams[time].program.stream
                segments.append(replace(stream, inputs=inputs, outputs=outputs))
        return Program(
            tuple(segments),
            max(arena.nbytes, *(each.program.arena_bytes for each in streams.values())),
            inputs=placed(self._parts.inputs),
            outputs=placed(self._parts.outputs),
            state=tuple(place for slot in self._state for place in slot.placements),
        )


def _sized_by_kernels(parts: Parts) -> set[Port]:
    """A custom operator's outputs that have no shape in the file are left to the interpreter."""
    read = {x for each in parts.segments for x in each.inputs}
    custom = (
        x for x in parts.segments if type(x) is CpuPart and x.operator.builtin == schema.CUSTOM
    )
    return {y for each in custom for y in each.outputs if not (y.shape or y in read)}


def _weight(part: NpuPart) -> int:
    """The most bytes that one of its layers works on."""
    nodes = (node for node, _ in part.lowered.layer_blocks)
    tensors = ((*node.data_inputs, *node.outputs) for node in nodes)
    return max(sum(x.size * x.dtype.itemsize for x in each) for each in tensors)


def _alone(compiled: Compiled, part: NpuPart) -> Compiled:
    """Without the tensors that only lie in its arena."""
    stream = compiled.program.stream
    inputs, outputs = stream.inputs[: len(part.inputs)], stream.outputs[: len(part.outputs)]
    return replace(compiled, program=Program.of(replace(stream, inputs=inputs, outputs=outputs)))
