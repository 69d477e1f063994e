"""Vela's best showing on a model, priced by the same estimate as our own streams."""

import hashlib
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from tosa_lower.ethosu import sim
from tosa_lower.ethosu.hw.program import Program
from tosa_lower.ethosu.hw.system import REFERENCE_SYSTEMS, Target
from tosa_lower.export import programs

CACHE = Path(tempfile.gettempdir(), "tosa-lower-vela")


class Figures(NamedTuple):
    sram: int
    cycles: int
    flash: int

    @classmethod
    def of(cls, program: Program, target: Target) -> "Figures":
        sram = program.fast_bytes if target.dedicated_sram else program.arena_bytes
        return cls(sram, sim.estimate(program, target).cycles, program.flash_bytes)


class Showing(NamedTuple):
    size: Figures
    performance: Figures
    points: list[Figures]
    """Every result, those two included."""

    def within(self, budget: int) -> Figures:
        return min((each for each in self.points if each.sram <= budget), key=lambda p: p.cycles)


def command(model: Path, target: Target, folder: Path, *options: str) -> list[str]:
    """Vela plans for the same memory rates that price its stream."""
    return [
        *(sys.executable, "-m", "ethosu.vela", str(model), f"--output-dir={folder}"),
        *(f"--accelerator-config={target.name}", f"--config={REFERENCE_SYSTEMS}"),
        *(f"--system-config={target.system_config}", f"--memory-mode={target.memory_mode}"),
        *options,
    ]


def showing(
    sources: dict[str, bytes], target: Target, cache: Path, outputs: int = 1
) -> Showing | None:
    """`sources` holds one network in each format, by suffix. None if Vela compiles neither.

    A program with fewer than the network's `outputs` does not count.
    """

    def results(*options: str) -> list[Figures]:
        found = (_compiled(*source, target, cache, options) for source in sources.items())
        return [Figures.of(each, target) for each in found if each and len(each.outputs) >= outputs]

    small, fast = results("--optimise=Size"), results("--optimise=Performance")
    if not (small and fast):
        return None
    size, performance = min(small), min(fast, key=lambda each: (each.cycles, each.sram))
    points = small + fast
    for share in (0, 1 / 3, 2 / 3):
        budget = round(max(size.sram, 1) ** (1 - share) * performance.sram**share)
        points += results("--optimise=Performance", f"--arena-cache-size={budget}")
    return Showing(size, performance, points)


def _compiled(
    suffix: str, model: bytes, target: Target, cache: Path, options: tuple[str, ...]
) -> Program | None:
    settings = (version("ethos-u-vela"), *command(Path(), target, Path(), *options)[1:])
    kept = cache / hashlib.sha256(model + repr(settings).encode()).hexdigest()
    if not kept.exists():
        with tempfile.TemporaryDirectory() as name:
            source, result = Path(name, f"model{suffix}"), Path(name, "model_vela.npz")
            source.write_bytes(model)
            arguments = command(source, target, Path(name), "--output-format=raw", *options)
            subprocess.run(arguments, capture_output=True, check=False)
            cache.mkdir(parents=True, exist_ok=True)
            kept.write_bytes(result.read_bytes() if result.exists() else b"")
    data = kept.read_bytes()
    return programs.from_bytes(data, "Vela's output") if data else None
