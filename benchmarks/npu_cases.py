"""The networks of the NPU benchmarks, and our figures for them."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from measure import listed_models
from npu_vela import Figures, Showing, showing

import tosa_lower
from tosa_lower.boardtest.behaviours import Behaviour, behaviours
from tosa_lower.ethosu.backend import DoesNotFit
from tosa_lower.ethosu.hw.system import Target
from tosa_lower.pipeline.running import random_inputs


class Case(NamedTuple):
    name: str
    model: Any
    input_shapes: dict[str, list[int]] | None = None
    tflite: Path | None = None

    @property
    def network(self) -> str:
        """The same for every quantised form of a network."""
        return self.name.partition(".")[0]


class Contender:
    """Compiles one model, and accepts only streams that are legal and bit-exact."""

    def __init__(self, case: Case, target: Target) -> None:
        self.case, self._target = case, target
        # A TOSA file's ports are already as the NPU takes them.
        is_tosa = isinstance(case.model, Path) and case.model.suffix == ".tosa"
        layout = "model" if is_tosa else "nhwc"
        self.lowered = tosa_lower.lower(
            case.model, input_shapes=case.input_shapes, target=target.name, layout=layout
        )
        self._inputs = random_inputs(self.lowered.inputs, seed=0)
        self._wanted = self.lowered.run(self._inputs)
        self.behaviours: set[Behaviour] = set()
        """What its streams so far rely on, and the board test must therefore check."""

    def figures(self, target: Target | None = None, **goal: Any) -> Figures:
        target = target or self._target
        compiled = tosa_lower.compile(
            self.lowered,
            target.name,
            system_config=target.system_config,
            memory_mode=target.memory_mode,
            **goal,
        )
        for name, got in compiled.run(self._inputs).items():
            if not np.array_equal(got, self._wanted[name]):
                sys.exit(f"{self.case.name} with {goal}: output '{name}' is not the reference's")
        self.behaviours |= behaviours(compiled.program)
        return Figures.of(compiled.program, target)

    def least_sram(self) -> int:
        """The least `--sram` that compiles, as a refusal gives it."""
        try:
            return self.figures(sram=1).sram
        except DoesNotFit as misfit:
            return misfit.least

    def rival(self, cache: Path) -> Showing | None:
        return showing(self.sources(), self._target, cache, len(self.lowered.outputs))

    def sources(self) -> dict[str, bytes]:
        """What Vela is given, by suffix."""
        tflite = {".tflite": self.case.tflite.read_bytes()} if self.case.tflite else {}
        return {".tosa": self.lowered.tosa, **tflite}


def listed(folder: Path, pattern: str = "") -> Iterator[Case]:
    for entry in listed_models(folder):
        if entry["npu"] and re.match(pattern, entry["name"]):
            tflite = entry["tflite"] and folder / entry["tflite"]
            name = entry["name"].removesuffix(".int8")
            yield Case(name, folder / entry["file"], entry["input_shapes"], tflite)


def exported(folder: Path, pattern: str = "") -> Iterator[Case]:
    """ExecuTorch's files. Each partition of a model is a network of its own."""
    for case in listed(folder, pattern):
        yield case._replace(name=f"executorch/{case.name.replace('.', '_')}")
