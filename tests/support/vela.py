"""Vela as a peer: its programs and its own cycle figures."""

import csv
import io
import tempfile
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ethosu.vela import vela

from tosa_lower.ethosu.hw.program import Program
from tosa_lower.export import programs


class Compiled(NamedTuple):
    program: Program
    cycles: float


@cache
def compile_model(model, target="ethos-u55-128", optimise="Performance", *options):
    """`model` is the bytes of a .tflite or a .tosa. Runs in this process, for speed."""
    with tempfile.TemporaryDirectory() as name, redirect_stdout(io.StringIO()):
        folder = Path(name)
        source = folder / ("model.tflite" if model[4:8] == b"TFL3" else "model.tosa")
        source.write_bytes(model)
        arguments = [f"--accelerator-config={target}", f"--optimise={optimise}", *options]
        vela.main([str(source), "--output-format=raw", f"--output-dir={folder}", *arguments])
        (summary,) = folder.glob("model_summary_*.csv")
        (figures,) = csv.DictReader(summary.read_text().splitlines())
        program = programs.from_bytes((folder / "model_vela.npz").read_bytes(), "Vela's output")
    return Compiled(program, float(figures["cycles_total"]))
