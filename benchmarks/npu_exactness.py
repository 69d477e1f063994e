"""Every NPU model on every U55 and U65, against the reference model.

python benchmarks/npu_exactness.py SHARED
"""

import argparse
from pathlib import Path

from npu import Contender, listed

from tosa_lower.ethosu.hw.accelerators import NATIVE_NAMES
from tosa_lower.ethosu.hw.system import load_target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path, help="holds models/ and patterns/")
    shared, streams = parser.parse_args().shared, 0
    for case in (*listed(shared / "models"), *listed(shared / "patterns")):
        ours = Contender(case, load_target(NATIVE_NAMES[0]))
        for name in NATIVE_NAMES:
            for goal in ("performance", "size"):
                ours.figures(load_target(name), optimise=goal)
                streams += 1
        print(case.name, flush=True)
    print(f"{streams} streams are legal and equal the reference model")


if __name__ == "__main__":
    main()
