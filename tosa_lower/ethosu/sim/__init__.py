"""Decodes, checks, runs and times an Ethos-U55 or U65 program, from its bytes alone."""

from tosa_lower.ethosu.sim.checker import check
from tosa_lower.ethosu.sim.findings import Finding, IllegalStream
from tosa_lower.ethosu.sim.listing import disassemble
from tosa_lower.ethosu.sim.simulator import Simulator, run
from tosa_lower.ethosu.sim.timeline import KernelTime, Timeline, TransferTime, estimate

__all__ = [
    "Finding",
    "IllegalStream",
    "KernelTime",
    "Simulator",
    "Timeline",
    "TransferTime",
    "check",
    "disassemble",
    "estimate",
    "run",
]
