"""Compile time: the whole command against Vela's, and its growth with the depth of a network.

python benchmarks/npu_time.py SHARED
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

import npu_generated
import npu_vela
from npu import listed, print_row

import tosa_lower
from tosa_lower.ethosu.hw.system import load_target

TARGET = "ethos-u55-128"
RUNS = 5
BLOCKS = (10, 100)


def seconds(command: Sequence[object]) -> float:
    """The fastest of several runs, with bytecode cached as it is after an installation."""
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}

    def once() -> float:
        start = time.perf_counter()
        subprocess.run(list(map(str, command)), env=environment, capture_output=True, check=True)
        return time.perf_counter() - start

    return min(once() for _ in range(RUNS))


def against_vela(shared: Path, folder: Path) -> None:
    print_row("Model", "Vela, s", "tosa-lower, s", "Ratio")
    print_row("---", "--:", "--:", "--:")
    ratios = []
    for case in listed(shared / "models"):
        if case.tflite:
            shapes = [
                f"--input-shape={k}={','.join(map(str, v))}" for k, v in case.input_shapes.items()
            ]
            command = [Path(sys.executable).with_name("tosa-lower"), case.model, *shapes]
            ours = seconds(
                [*command, "--target", TARGET, "--layout=nhwc", "-o", folder / "x.tflite"]
            )
            theirs = seconds(npu_vela.command(case.tflite, load_target(TARGET), folder))
            ratios.append(ours / theirs)
            print_row(case.name, f"{theirs:.2f}", f"{ours:.2f}", f"{ratios[-1]:.2f}")
    print_row("**Geometric mean**", "", "", f"**{geometric_mean(ratios):.2f}**")


def growth() -> None:
    print_row("Goal", *(f"{4 * blocks} layers, s" for blocks in BLOCKS), "Ratio")
    print_row("---", "--:", "--:", "--:")
    towers = [tosa_lower.lower(npu_generated.tower(blocks), target=TARGET) for blocks in BLOCKS]
    for goal in ("performance", "size"):

        def once(lowered: tosa_lower.Lowered, goal: str = goal) -> float:
            start = time.process_time()
            tosa_lower.compile(lowered, TARGET, optimise=goal)
            return time.process_time() - start

        short, long = (min(once(tower) for _ in range(2)) for tower in towers)
        print_row(f"`{goal}`", f"{short:.2f}", f"{long:.2f}", f"{long / short:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    with tempfile.TemporaryDirectory() as folder:
        against_vela(parser.parse_args().shared, Path(folder))
    print()
    growth()


if __name__ == "__main__":
    main()
