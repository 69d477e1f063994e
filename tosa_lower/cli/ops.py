"""`tosa-lower ops [--target T]`"""

from tosa_lower.cli.options import subcommand_parser
from tosa_lower.ethosu.hw.system import load_target
from tosa_lower.report import operators


def main(words: list[str]) -> int:
    parser = subcommand_parser("ops")
    parser.add_argument("--target", metavar="NPU", help="list what this NPU runs instead")
    target = parser.parse_args(words).target
    if not target:
        print(operators.for_lowering(), end="")
    elif load_target(target).native:
        print(operators.for_npu(), end="")
    else:
        print(f"Vela compiles for {target}. `vela --supported-ops-report` writes what it takes.")
    return 0
