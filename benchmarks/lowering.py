"""The whole command against a bare `onnx.load`: python benchmarks/lowering.py MODELS_FOLDER"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from measure import COMMAND, listed_models, measure, shape_options


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the models and their manifest.json")
    folder, ratios, shares = parser.parse_args().folder, [], []
    print("| Model | onnx.load, s | tosa-lower, s | Ratio | Peak MB | Allowed MB |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for entry in listed_models(folder):
            model = folder / entry["file"]
            bare = measure(sys.executable, "-c", "import onnx, sys; onnx.load(sys.argv[1])", model)
            shapes = shape_options(entry["input_shapes"])
            ours = measure(COMMAND, model, "-o", Path(scratch, "out.tosa"), *shapes)
            allowed = 100 + 4 * model.stat().st_size / 1e6
            ratios.append(ours.seconds / bare.seconds)
            shares.append(ours.peak_megabytes / allowed)
            print(
                f"| {entry['name']} | {bare.seconds:.3f} | {ours.seconds:.3f} | {ratios[-1]:.2f} "
                f"| {ours.peak_megabytes:.0f} | {allowed:.0f} |"
            )
    print(
        f"\nTime: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}"
    )
    print(f"Memory: at most {max(shares):.0%} of the allowance")


if __name__ == "__main__":
    main()
