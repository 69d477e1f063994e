"""From TOSA to an Ethos-U program."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tosa_lower.base import files
from tosa_lower.base.ports import Port
from tosa_lower.base.progress import Progress
from tosa_lower.errors import Error, Problem, Refused, Rule, UsageError, require_option
from tosa_lower.ethosu import sim
from tosa_lower.ethosu.backend import Compilation, Goal, compile_block
from tosa_lower.ethosu.hw.program import PERSISTENT_REGION, Program
from tosa_lower.ethosu.hw.system import Target
from tosa_lower.ethosu.state import plan_state, state_bytes
from tosa_lower.formats import saving
from tosa_lower.formats.feeds import Feeds
from tosa_lower.graph import Graph
from tosa_lower.pipeline.advice import without_cpu_operators
from tosa_lower.pipeline.lowering import Lowered, Recipe
from tosa_lower.pipeline.running import ProgramRunner, Results, random_inputs
from tosa_lower.pipeline.state import without
from tosa_lower.pipeline.support import require_integer, require_quantized

SEPARATE_IO = Rule(
    "--separate-io-regions",
    "the model must be one command stream, without state",
    "Leave the option out, or cut the model.",
)
_VELA_STATE = Rule(
    "--backend vela",
    "only the native backend keeps state between runs",
    "Leave the option out, or save a .tosa file, where state is ports, and compile that.",
)
_VELA_SEGMENTS = Rule(
    "--backend vela",
    "only the native backend fits a stream around the tensors of other segments",
    "Leave the option out, or cut the model where the CPU takes over.",
)
_VELA_SAMPLES = 3


class Partition(NamedTuple):
    """How a model was divided between the NPU and the CPU."""

    recipe: Recipe
    imported: Graph
    """The model's layers, with an opaque one for each operator of its own that the CPU runs."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    """With those of state, as a TOSA graph has them."""
    streams: tuple["Compiled", ...]
    """Each NPU segment, as a program of its own."""
    problems: tuple[Problem, ...]
    """For each CPU operator, why it is one."""


@dataclass(frozen=True)
class Compiled:
    """An Ethos-U program. Its cycles are an estimate, and the NPU's alone."""

    lowered: Lowered
    """Of a program with several segments, the NPU segment that takes longest."""
    target: Target
    program: Program
    sram_bytes: int
    cycles: int
    compilation: Compilation | None = None
    """How the native backend scheduled `lowered`."""
    partition: Partition | None = None

    @property
    def inputs(self) -> tuple[Port, ...]:
        return tuple(each.port for each in self.program.inputs)

    @property
    def outputs(self) -> tuple[Port, ...]:
        return tuple(each.port for each in self.program.outputs)

    @property
    def flash_bytes(self) -> int:
        return self.program.flash_bytes

    def cycles_by_source(self) -> dict[str, float]:
        """An operation's cycles are shared among the nodes that it computes."""
        found = defaultdict[str, float](float)
        for each in self.partition.streams if self.partition else [self]:
            kernels = each.compilation.kernels if each.compilation else ()
            times = sim.estimate(each.program, self.target).kernels if kernels else ()
            for operation, time in zip(kernels, times, strict=True):
                for source in operation.sources:
                    found[source] += (time.cycles + time.stall) / len(operation.sources)
        return found

    def run(self, inputs: Feeds) -> Results:
        """Runs the command stream on the simulator, with the state that the last run left."""
        return self.run_each([inputs])[0]

    def run_each(self, samples: Iterable[Feeds]) -> list[Results]:
        """`run` for many samples, checking the stream once."""
        keeps = self.program.state or self.program.cpu_operators  # a kernel may have its own state
        runner = self._runner if keeps else ProgramRunner(self.program)
        return runner.run_each(samples)

    def reset(self) -> None:
        """Puts the state back to its initial values."""
        self._runner.reset()

    @cached_property
    def _runner(self) -> ProgramRunner:
        return ProgramRunner(self.program)

    def save(self, path: files.PathLike) -> None:
        """As `.tflite`, `.npz`, or `.c` with its header."""
        saving.save(self.files(Path(path)), [*self.lowered.input_files, *self.target.config])

    def files(self, path: Path) -> dict[Path, bytes]:
        """What `save` would write."""
        suffix = path.suffix.lower()
        require_option("the output's suffix", suffix, (".tflite", ".npz", ".c"))
        if self.program.bands:
            require_option("with --stream-input, the output's suffix", suffix, (".c",))
        if self.program.state_region == PERSISTENT_REGION:
            require_option("with a persistent region, the output's suffix", suffix, (".npz",))
        if suffix != ".tflite" and self.partition and self.partition.problems:
            raise without_cpu_operators(self.partition.problems, self.partition.recipe, suffix)
        if suffix == ".c":
            require_option("the cop_format of C output", self.target.cop_format, ("COP1",))
            from tosa_lower.export import c_source, known_answers

            simulator = sim.Simulator(self.program, strict=True)
            expected = [
                known_answers.KnownAnswer(simulator.run(inputs), simulator.state.tobytes())
                for inputs in known_answers.known_inputs(self.program)
            ]
            return c_source.to_files(self.program, path, self.target.name, expected)
        if suffix == ".npz":
            from tosa_lower.export import npz

            return {path: npz.to_bytes(self.program)}
        from tosa_lower.export import tflite

        return {path: tflite.to_bytes(self.program, self.target.dedicated_sram)}


def compile_lowered(
    lowered: Lowered, target: Target, goal: Goal, backend: str, progress: Progress | None
) -> Compiled:
    require_quantized(lowered)
    require_integer(lowered)
    if target.cop_format != "COP1" and backend == "vela":
        raise UsageError("cop_format COP2 is for the native backend; run Vela itself instead")
    if backend == "vela":
        compiled = _through_vela(lowered, target, goal)
    else:
        compiled = _natively(lowered, target, goal, progress)
    limit = lowered.recipe.calibrating.flash if lowered.recipe else None
    if limit is not None and compiled.flash_bytes > limit:
        raise UsageError(
            f"the program takes {compiled.flash_bytes:,} bytes, over the flash limit of {limit:,} "
            "that was met with other options. Give `compile` the model itself, with `flash`"
        )
    return compiled


def for_streaming(lowered: Lowered, target: Target, backend: str) -> tuple[Lowered, str]:
    """With the input to stream, whose rows of pixels then follow each other."""
    ports = without(lowered.inputs, [each.input for each in lowered.state])
    if backend != "native" or not ports:
        raise UsageError(f"--stream-input needs {'--backend native' if ports else 'an input'}")
    if target.cop_format != "COP1" or target.separate_io_regions:
        raise UsageError("--stream-input is for the bare driver, which takes COP1 and one arena")
    port = max(ports, key=lambda each: each.nbytes)
    return lowered.with_channels_last(port), port.name


def _natively(lowered: Lowered, target: Target, goal: Goal, progress: Progress | None) -> Compiled:
    state = plan_state(lowered.state, target.state_region)
    if state and not target.dedicated_sram:  # it lies in the same memory as the arena
        goal = replace(goal, taken=(("state", state_bytes(state)),))
    if target.separate_io_regions:
        goal = _with_separate_io(lowered, target, goal)
    result = compile_block(
        lowered.block, lowered.inputs, lowered.outputs, target, goal, progress, state
    )
    cycles = round(sim.estimate(result.program, target).cycles)
    return Compiled(lowered, target, result.program, result.sram_bytes, cycles, result)


def _with_separate_io(lowered: Lowered, target: Target, goal: Goal) -> Goal:
    """The ports leave the arena, but not its memory."""
    if lowered.state:
        raise Refused([SEPARATE_IO.broken("state").at([each.input for each in lowered.state])])
    ports = () if target.dedicated_sram else (*lowered.inputs, *lowered.outputs)
    return replace(goal, taken=tuple((port.name, port.nbytes) for port in ports))


def _through_vela(lowered: Lowered, target: Target, goal: Goal) -> Compiled:
    from tosa_lower.pipeline.vela_backend import compile_with_vela

    if lowered.state:
        raise Refused([_VELA_STATE.broken("state").at([each.input for each in lowered.state])])
    if goal.kept or goal.addresses:
        raise Refused([_VELA_SEGMENTS.broken().at(())])
    result = compile_with_vela(
        lowered.tosa, lowered.inputs, lowered.outputs, target, goal.optimise, goal.sram
    )
    compiled = Compiled(lowered, target, result.program, result.sram_bytes, result.cycles)
    _require_exact(compiled)
    return compiled


def _require_exact(compiled: Compiled) -> None:
    """Vela accepts some graphs that it then gets wrong."""
    lowered = compiled.lowered
    remedy = "Use --backend native"
    samples = [random_inputs(lowered.inputs, seed) for seed in range(_VELA_SAMPLES)]
    try:
        results = compiled.run_each(samples)
    except sim.IllegalStream as illegal:
        raise Error(f"Vela's program is illegal: {illegal.findings[0]}. {remedy}") from illegal
    for found, wanted in zip(results, lowered.run_each(samples), strict=True):
        for name, got in found.items():
            if wrong := np.count_nonzero(got != wanted[name]):
                raise Error(
                    f"Vela's program gets {wrong} of the {got.size} values of output '{name}' "
                    f"wrong on the simulator. {remedy}"
                )
