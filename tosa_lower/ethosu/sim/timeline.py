"""Estimated cycles of a whole stream: when each operation starts, and what holds it back.

Commands are fetched in order. Fetching stops at a wait and at a full queue, and otherwise runs
beside the operations. Kernel operations run one at a time, and so do DMAs. A DMA gets the share
of its source memory that the kernel operations and their commands leave unused. A chain
starts with its last link. Branches are not followed, so every command counts once.
"""

from collections import deque
from math import ceil
from typing import NamedTuple

from tosa_lower.base.frozen import frozen
from tosa_lower.errors import UsageError
from tosa_lower.ethosu.hw import limits, traffic
from tosa_lower.ethosu.hw.program import Program
from tosa_lower.ethosu.hw.registers import Opcode
from tosa_lower.ethosu.hw.system import Target
from tosa_lower.ethosu.sim.generations import machine_for
from tosa_lower.ethosu.sim.machine import Machine
from tosa_lower.ethosu.sim.steps import DmaStep, KernelStep, WaitStep


class KernelTime(NamedTuple):
    kind: str
    """Of a chain, its links joined by "+"."""
    start: int
    cycles: int
    stall: int
    """Idle cycles before it, spent waiting for a DMA or for commands."""
    macs: int
    weight_bytes: int
    """Encoded weights and scale records, counted once however often they are read."""
    bound: str
    """A stage of the NPU, the name of a memory, or "latency"."""


class TransferTime(NamedTuple):
    start: int
    cycles: int
    nbytes: int


@frozen()
class Timeline:
    cycles: int
    kernels: tuple[KernelTime, ...]
    """In stream order."""
    transfers: tuple[TransferTime, ...]
    command_words: int
    command_cycles: int
    """The time to fetch the words. Most of it passes beside running operations."""
    macs_a_cycle: int

    @property
    def mac_use(self) -> float:
        return self.macs / (self.cycles * self.macs_a_cycle)

    @property
    def macs(self) -> int:
        return sum(kernel.macs for kernel in self.kernels)


def estimate(program: Program, target: Target) -> Timeline:
    """The NPU's time. Each stream starts as the one before it ends."""
    kernels: list[KernelTime] = []
    transfers: list[TransferTime] = []
    now = words = 0
    for stream in program.streams:
        machine = machine_for(stream)
        if machine.architecture.name != target.name:
            raise UsageError(
                f"the stream is for {machine.architecture.name}, not for {target.name}"
            )
        clock = _Clock(machine, target)
        clock.run()
        kernels += [each._replace(start=now + each.start) for each in clock.kernels]
        transfers += [each._replace(start=now + each.start) for each in clock.transfers]
        now, words = now + ceil(clock.now), words + len(machine.words)
    fetching = ceil(words * traffic.word_cycles(target))
    return Timeline(
        now, tuple(kernels), tuple(transfers), words, fetching, target.architecture.macs
    )


class _Price(NamedTuple):
    cycles: float
    latency: float
    stages: dict[str, float]
    bound: str
    macs: int


class _Running(NamedTuple):
    start: float
    end: float
    stages: dict[str, float]


class _Clock:
    def __init__(self, machine: Machine, target: Target) -> None:
        self._machine, self._target = machine, target
        self._word_cycles = traffic.word_cycles(target)
        self._prices: dict[tuple[object, ...], _Price] = {}
        self.now = 0.0
        """The time that the command fetch has reached."""
        self._fetched = 0
        self._hidden_fetch = 0.0
        """Fetch time that passed beside kernel operations and is not yet charged to a memory."""
        self._kernel_ends: deque[float] = deque([0.0] * limits.KERNELS_IN_FLIGHT)
        self._running: deque[_Running] = deque()
        """The kernel operations that a DMA may still have to share its memory with."""
        self._dmas: deque[tuple[float, DmaStep]] = deque()
        self._dma_end = 0.0
        self.kernels: list[KernelTime] = []
        self.transfers: list[TransferTime] = []

    def run(self) -> None:
        for step in self._machine.steps():
            self.fetch(step.position)
            if isinstance(step, KernelStep) and step.links:
                self.start_kernel(step)
            elif isinstance(step, DmaStep):
                self.start_dma(step)
            elif isinstance(step, WaitStep):
                self.wait(step)

    def fetch(self, position: int) -> None:
        cycles = (position + 1 - self._fetched) * self._word_cycles
        hidden = min(cycles, max(0.0, self._kernel_ends[-1] - self.now))
        self._hidden_fetch += hidden
        if self._dmas and hidden < cycles:
            busy = {self._target.constants.name: cycles - hidden}
            self._running.append(_Running(self.now + hidden, self.now + cycles, busy))
        self._fetched = position + 1
        self.now += cycles

    def start_kernel(self, step: KernelStep) -> None:
        kernels = [link.settings.kernel for link in step.links]
        price = self._price(step)
        self.now = max(self.now, self._kernel_ends.popleft())
        previous = self._kernel_ends[-1]
        start = max(self.now, previous)
        latency = price.latency
        if step.settings.blockdep:
            latency = max(0.0, latency - (start - self.now))
        memory = self._target.constants.name
        stages = {**price.stages, memory: price.stages.get(memory, 0.0) + self._hidden_fetch}
        self._hidden_fetch = 0.0
        end = start + max(price.cycles - price.latency, stages[memory]) + latency
        self._kernel_ends.append(end)
        self._running.append(_Running(start, end, stages))
        cycles, stall = round(end) - round(start), round(start) - round(previous)
        nbytes = kernels[0].weight_bytes + kernels[0].record_bytes
        name = "+".join(kernel.kind.name for kernel in kernels)
        self.kernels.append(
            KernelTime(name, round(start), cycles, stall, price.macs, nbytes, price.bound)
        )

    def _price(self, step: KernelStep) -> _Price:
        key = (step.settings.block, *(link.settings.kernel for link in step.links))
        if key not in self._prices:
            found, macs = self._machine.cost(self._target, step), step.links[0].settings.kernel.macs
            stages = {name: float(cycles) for name, cycles in found.stages.items()}
            self._prices[key] = _Price(
                float(found.cycles), found.latency, stages, found.bound, macs
            )
        return self._prices[key]

    def start_dma(self, step: DmaStep) -> None:
        self._finish_dmas(self._machine.architecture.dmas_in_flight - 1)
        self._dmas.append((self.now, step))

    def wait(self, step: WaitStep) -> None:
        if step.opcode is not Opcode.KERNEL_WAIT:
            self._finish_dmas(step.allowed)
        if step.opcode is not Opcode.DMA_WAIT and step.allowed < len(self._kernel_ends):
            self.now = max(self.now, self._kernel_ends[-1 - step.allowed])

    def _finish_dmas(self, allowed: int) -> None:
        """A DMA is timed only once it is waited for: then all that runs beside it is known."""
        while len(self._dmas) > allowed:
            issued, step = self._dmas.popleft()
            source, destination = step.source, step.destination
            start = max(issued, self._dma_end)
            target, memory = self._target, self._target.memory(source.region)
            alone = target.dma_cycles(source.length, source.region, destination.region, step.rows)
            need = memory.read_rate(target.architecture.read_buffers.dma) / memory.bytes_per_cycle
            self._dma_end = self._share(start, alone, memory.name, need)
            self.now = max(self.now, self._dma_end)
            cycles = round(self._dma_end) - round(start)
            self.transfers.append(TransferTime(round(start), cycles, source.length * step.rows))

    def _share(self, time: float, work: float, memory: str, need: float) -> float:
        """When `work` cycles are done, from `time`, if they `need` that share of a memory."""
        while self._running:
            start, end, stages = self._running[0]
            if time + work <= start:
                break
            if time < end:
                work -= max(0.0, start - time)
                time = max(time, start)
                spare = min((1 - stages.get(memory, 0.0) / (end - start)) / need, 1)
                if 0 < work <= spare * (end - time):
                    return time + work / spare
                work -= spare * (end - time)
                time = end
            self._running.popleft()
        return time + work
