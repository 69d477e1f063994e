"""Times whole commands, and finds the shared models."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

COMMAND = str(Path(sys.executable).with_name("tosa-lower"))


class Usage(NamedTuple):
    seconds: float
    peak_megabytes: float


def measure(*command: object, runs: int = 5) -> Usage:
    """The median wall time after a warm-up run, which also lets Python cache its bytecode."""
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    seconds = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        child = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, env=environment
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds.append(time.perf_counter() - start)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, child.args)
    return Usage(statistics.median(seconds[1:]), usage.ru_maxrss / 1000)


def listed_models(folder: Path) -> list[dict]:
    return json.loads((folder / "manifest.json").read_text())


def shape_options(shapes: dict[str, list[int]]) -> list[str]:
    return [f"--input-shape={name}={','.join(map(str, shape))}" for name, shape in shapes.items()]
