"""SRAM, estimated cycles and flash, ours over Vela's.

    python benchmarks/npu.py SHARED [--target T] [--only REGEX] [--plot FILE.svg]

SHARED holds `models/` and `patterns/`, each with a `manifest.json`. Every stream of ours is
first run on the simulator and compared with the TOSA reference model.
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import npu_generated
import npu_vela
import numpy as np
from measure import listed_models
from npu_vela import Figures, Showing

import tosa_lower
from tosa_lower.ethosu.hw.system import Target, load_target
from tosa_lower.running import random_inputs

HEADINGS = (
    "Model",
    "Vela Size, bytes",
    "`size`, bytes",
    "SRAM",
    "Cycles",
    "Cycles in Size's SRAM",
    "Flash",
    "Cycles in Performance's SRAM",
    "Flash",
)


class Case(NamedTuple):
    name: str
    model: Any
    input_shapes: dict[str, list[int]] | None = None
    tflite: Path | None = None


class Contender:
    """Compiles one model, and accepts only streams that are legal and bit-exact."""

    def __init__(self, case: Case, target: Target) -> None:
        self.name, self._target = case.name, target
        self.lowered = tosa_lower.lower(
            case.model, input_shapes=case.input_shapes, target=target.name, layout="nhwc"
        )
        self._inputs = random_inputs(self.lowered.inputs, seed=0)
        self._wanted = self.lowered.run(self._inputs)

    def figures(self, target: Target | None = None, **goal: Any) -> Figures:
        target = target or self._target
        compiled = tosa_lower.compile(
            self.lowered, target.name, memory_mode=target.memory_mode, **goal
        )
        for name, got in compiled.run(self._inputs).items():
            if not np.array_equal(got, self._wanted[name]):
                sys.exit(f"{self.name} with {goal}: output '{name}' differs from the reference")
        return Figures.of(compiled.program, target)


def listed(folder: Path, pattern: str = "") -> Iterator[Case]:
    for entry in listed_models(folder):
        if entry["npu"] and re.match(pattern, entry["name"]):
            tflite = entry["tflite"] and folder / entry["tflite"]
            name = entry["name"].removesuffix(".int8")
            yield Case(name, folder / entry["file"], entry["input_shapes"], tflite)


def ratios(ours: Contender, small: Figures, vela: Showing) -> list[float]:
    row = [small.sram / max(vela.size.sram, 1), small.cycles / vela.size.cycles]
    for budget in (vela.size.sram, vela.performance.sram):
        mine, theirs = ours.figures(sram=budget), vela.within(budget)
        row += [mine.cycles / theirs.cycles, mine.flash / theirs.flash]
    return row


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def compare(cases: Sequence[Case], target: Target, cache: Path) -> list[tuple[Contender, Showing]]:
    print_row(*HEADINGS)
    print_row("---", *["--:"] * (len(HEADINGS) - 1))
    rows, contests = [], []
    for case in cases:
        ours = Contender(case, target)
        sources = {".tosa": ours.lowered.tosa}
        if case.tflite:
            sources[".tflite"] = case.tflite.read_bytes()
        small, vela = ours.figures(optimise="size"), npu_vela.showing(sources, target, cache)
        if vela is None:
            print_row(case.name, "refused", f"{small.sram:,}", *[""] * 6)
            continue
        rows.append(ratios(ours, small, vela))
        contests.append((ours, vela))
        print_row(
            case.name, f"{vela.size.sram:,}", f"{small.sram:,}", *map("{:.2f}".format, rows[-1])
        )
    for title, summary in (("Geometric mean", geometric_mean), ("Worst", max)):
        columns = (
            summary(max(each, 1e-9) for each in column) for column in zip(*rows, strict=True)
        )
        print_row(f"**{title}**", "", "", *map("**{:.2f}**".format, columns))
    print()
    return contests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("--target", default="ethos-u55-128")
    parser.add_argument("--memory-mode", default="Shared_Sram")
    parser.add_argument("--only", default="", help="a regular expression for the models' names")
    parser.add_argument("--plot", type=Path, help="where to draw the models' frontiers")
    cache = Path(tempfile.gettempdir(), "tosa-lower-vela")
    parser.add_argument("--cache", type=Path, default=cache, help="for Vela's results")
    given = parser.parse_args()
    target = load_target(given.target, memory_mode=given.memory_mode)
    suites = (
        listed(given.shared / "models"),
        listed(given.shared / "patterns", "dilation_"),
        (Case(make.__name__, make()) for make in npu_generated.NETWORKS),
    )
    chosen = [[case for case in suite if re.search(given.only, case.name)] for suite in suites]
    contests = [compare(cases, target, given.cache) for cases in chosen if cases]
    if given.plot:
        import npu_plot

        npu_plot.draw({ours.name: (ours.figures, vela) for ours, vela in contests[0]}, given.plot)


if __name__ == "__main__":
    main()
