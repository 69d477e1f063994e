"""Runs a program's operations one after another, once its hazards are known to be absent."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.base.holding import as_held
from tosa_lower.errors import Error, Rule, Unsupported, UsageError
from tosa_lower.ethosu.hw.program import (
    UNPLANNED,
    CommandStream,
    CpuOperator,
    InputBand,
    Placement,
    Program,
    Region,
)
from tosa_lower.ethosu.sim.checker import check, finding_at, port_span
from tosa_lower.ethosu.sim.findings import DoubtfulStream, IllegalStream
from tosa_lower.ethosu.sim.generations import machine_for
from tosa_lower.ethosu.sim.machine import RegionBytes
from tosa_lower.ethosu.sim.maps import Footprint
from tosa_lower.ethosu.sim.steps import BranchStep, DmaStep, KernelStep, landing

MOST_BRANCHES = 100_000

ENDLESS = Rule("size", f"the simulator takes up to {MOST_BRANCHES:,} branches in a run")
GATHER_INDEX = Rule("overflow", "the index of a row to gather must be within 0 and IDX_MAX")

Observer = Callable[[int, Array], None]
"""Takes the index of a kernel operation, and the OFM it has just written."""


def run(program: Program, inputs: Sequence[Array]) -> list[Array]:
    """The program's outputs. Raises `IllegalStream` on a fatal finding, and warns of others."""
    return Simulator(program).run(inputs)


class Simulator:
    """Checks a program and decodes its weights once. Each run finds the last one's state."""

    def __init__(self, program: Program, *, strict: bool = False) -> None:
        """`strict` raises on every finding, which suits a program that was just compiled."""
        if findings := check(program):
            if strict or findings[0].is_fatal:
                raise IllegalStream(findings)
            doubt = f"the NPU may not run this program as the simulator does: {findings[0]}"
            warnings.warn(f"{doubt}. Compile it again", DoubtfulStream, stacklevel=2)
        self._program = program
        self._runners: list[_StreamRunner | CpuOperator | InputBand] = []
        kernels = 0
        for segment in program.segments:
            if isinstance(segment, CommandStream):
                self._runners.append(runner := _StreamRunner(segment, kernels))
                kernels += runner.kernels
            else:
                self._runners.append(segment)
        self.state = np.zeros(program.state_bytes, np.uint8)
        self._arena_state = _initial_arena_state(program)
        if program.cpu_operators:
            from tosa_lower.ethosu.sim.cpu import CpuKernels

            self._cpu = CpuKernels(program.cpu_operators)

    def reset(self) -> None:
        """Puts the state back to what the first run finds."""
        self.state[:] = 0
        self._arena_state = _initial_arena_state(self._program)
        if self._program.cpu_operators:
            self._cpu.reset()

    def run(self, inputs: Sequence[Array], observe: Observer | None = None) -> list[Array]:
        program = self._program
        if len(inputs) != len(program.inputs):
            raise UsageError(f"the program takes {len(program.inputs)} inputs; got {len(inputs)}")
        memory = RegionBytes()
        memory[Region.ARENA] = np.zeros(program.arena_bytes, np.uint8)
        memory[Region.FAST] = np.zeros(program.fast_bytes, np.uint8)
        memory[program.state_region] = self.state
        for region, nbytes in program.port_regions().items():
            memory[region] = np.zeros(nbytes, np.uint8)
        tensors = _TensorStore(memory)
        tensors.write(list(self._arena_state), list(self._arena_state.values()))
        tensors.write(program.inputs, list(map(_as_input, program.inputs, inputs)))
        for runner in self._runners:
            if isinstance(runner, CpuOperator):
                tensors.write(runner.outputs, self._cpu.run(runner, tensors.read(runner.inputs)))
            elif isinstance(runner, InputBand):
                (whole,) = tensors.read(runner.inputs)
                rows = whole.reshape(-1, runner.place.port.shape[1])[runner.first_row :]
                tensors.write(runner.outputs, [rows[: runner.rows]])
            else:
                runner.run(memory, observe)
        kept = list(self._arena_state)
        self._arena_state = dict(zip(kept, tensors.read(kept), strict=True))
        return tensors.read(program.outputs)


def _initial_arena_state(program: Program) -> dict[Placement, Array]:
    """As TFLite Micro clears a variable."""
    ports = {each: each.port for each in program.state if each.region == Region.ARENA}
    return {
        each: np.full(port.shape, (port.zero_point or 0) * (port.dtype == "int8"), port.dtype)
        for each, port in ports.items()
    }


class _TensorStore:
    """The ports' values: in the NPU's memory, or aside if they have no planned place."""

    def __init__(self, memory: RegionBytes) -> None:
        self._memory = memory
        self._aside: dict[str, Array] = {}

    def read(self, placements: Sequence[Placement]) -> list[Array]:
        return list(map(self._value, placements))

    def write(self, placements: Sequence[Placement], arrays: Sequence[Array]) -> None:
        for each, array in zip(placements, arrays, strict=True):
            if each.offset == UNPLANNED:
                self._aside[each.port.name] = array
            elif array.nbytes == each.port.nbytes:
                self._memory.at(port_span(each))[:] = np.frombuffer(array.tobytes(), np.uint8)
            else:
                raise Error(
                    f"'{each.port.name}' turns out as {array.dtype} {list(array.shape)}, but the "
                    f"program has room for {each.port.dtype} {list(each.port.shape)}"
                )

    def _value(self, placement: Placement) -> Array:
        port = placement.port
        if placement.offset != UNPLANNED:
            return self._memory.at(port_span(placement)).copy().view(port.dtype).reshape(port.shape)
        if port.name not in self._aside:
            raise Error(f"the program reads '{port.name}' before anything produces it")
        return self._aside[port.name]


class _StreamRunner:
    def __init__(self, stream: CommandStream, kernels_before: int) -> None:
        self._stream, self._kernels_before = stream, kernels_before
        self._machine = machine_for(stream)
        self._steps = list(self._machine.steps())
        self.kernels = sum(isinstance(step, KernelStep) for step in self._steps)

    def run(self, shared: RegionBytes, observe: Observer | None) -> None:
        stream, tables = self._stream, self._machine.tables
        memory = RegionBytes(shared)
        memory[Region.CONSTANTS] = np.frombuffer(stream.constants, np.uint8)
        memory[Region.ARENA] = shared[Region.ARENA][stream.arena_offset :]
        memory[tables.region] = np.zeros(tables.address + tables.length, np.uint8)
        self._execute(memory, observe)

    def _execute(self, memory: RegionBytes, observe: Observer | None) -> None:
        number = branches = flag = 0
        while number < len(self._steps):
            step = self._steps[number]
            number += 1
            try:
                if isinstance(step, DmaStep):
                    _transfer(step, memory)
                elif isinstance(step, KernelStep):
                    values = self._machine.compute(step, memory)
                    if step.ofm and values is not None:
                        step.ofm.store(memory[step.ofm.format.region], values)
                        flag = int(values.flat[0]) & 1
                        if observe:
                            index = self._kernels_before + step.index
                            observe(index, values.astype(step.ofm.format.dtype))
                elif isinstance(step, BranchStep) and (flag or not step.on_flag):
                    number, branches = landing(self._steps, step.target), branches + 1
                    ENDLESS.require(branches <= MOST_BRANCHES)
            except Unsupported as broken:
                raise IllegalStream([finding_at(step, broken)]) from None


def _transfer(step: DmaStep, memory: RegionBytes) -> None:
    def view(place: Footprint) -> Array:
        return place.pieces[0].of(memory[place.region])

    source, destination = view(step.side(True)), view(step.side(False))
    if not step.indices:
        destination[...] = source
        return
    rows = view(step.index_list()).copy().view("<i4")[..., 0]
    planes = np.indices(rows.shape)[0]
    inside = (rows >= 0) & (rows <= step.indices.most)
    if step.indices.of_source:  # The NPU would skip the row, and leave its bytes unwritten.
        GATHER_INDEX.require(inside.all(), f"{rows.min()} to {rows.max()}")
        destination[...] = source[planes, rows]
    else:
        destination[planes[inside], rows[inside]] = source[inside]


def _as_input(placement: Placement, values: Array) -> Array:
    """The bits are taken as they are, whatever scale the port has."""
    values = as_held(replace(placement.port, scale=None), np.asarray(values))
    return values.astype(values.dtype.newbyteorder("<"), copy=False)
