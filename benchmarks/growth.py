"""Whether ten times the nodes or weights costs ten times the time: python benchmarks/growth.py"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from measure import COMMAND, Usage, measure

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.onnx_models import Net

RNG = np.random.default_rng(0)


def deep(nodes: int) -> onnx.ModelProto:
    """Quantised residual blocks of eight nodes."""
    net = Net()
    x = net.quantized_input(np.zeros((1, 8, 8, 8), np.int8), 0.05)
    while len(net.nodes) < nodes:
        weights = net.weights(
            RNG.integers(-127, 128, (8, 8, 3, 3), np.int8), RNG.uniform(1e-3, 2e-3, 8)
        )
        y = net.dq(net.q(net.op("Conv", x, weights, pads=[1] * 4), 0.04, 3), 0.04, 3)
        x = net.dq(net.q(net.op("Relu", net.op("Add", x, y)), 0.05), 0.05)
    return net.model(x)


def heavy(megabytes: int, dtype: str) -> onnx.ModelProto:
    """Ten dense layers."""
    net, width = Net(), round((megabytes * 1e5 / np.dtype(dtype).itemsize) ** 0.5)
    x = net.input(np.zeros((1, width), np.float32))
    for _ in range(10):
        weights = RNG.integers(-127, 128, (width, width), np.int8).astype(dtype)
        if dtype == "int8":
            x, weights = net.dq(net.q(x, 0.05), 0.05), net.weights(weights, 1e-4)
        x = net.op("Relu", net.op("MatMul", x, weights))
    return net.model(net.q(x, 0.05) if dtype == "int8" else x)


SERIES = {
    "2,000 and 20,000 nodes": lambda times: deep(2000 * times),
    "40 and 400 MB of int8 weights": lambda times: heavy(40 * times, "int8"),
    "40 and 400 MB of float weights": lambda times: heavy(40 * times, "float32"),
}


def write_model(name: str, times: int, path: Path) -> None:
    onnx.save(SERIES[name](times), path)


def usage(name: str, times: int, folder: Path) -> Usage:
    # In a process of its own, since a child starts with its parent's peak memory.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_model, name, times, folder / "model.onnx").result()
    return measure(COMMAND, folder / "model.onnx", "-o", folder / "model.tosa", runs=3)


def main() -> None:
    print("| Model | Seconds | Ratio | Peak MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in SERIES:
            (small, small_peak), (large, large_peak) = (
                usage(name, n, Path(scratch)) for n in (1, 10)
            )
            times = f"{small:.2f}, {large:.2f} | {large / small:.1f}"
            print(f"| {name} | {times} | {small_peak:.0f}, {large_peak:.0f} |")


if __name__ == "__main__":
    main()
