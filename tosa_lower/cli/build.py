"""`tosa-lower MODEL -o OUT`"""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path
from typing import TYPE_CHECKING

import tosa_lower
from tosa_lower import files
from tosa_lower.cli import SUBCOMMANDS, options
from tosa_lower.errors import UsageError, require_option

if TYPE_CHECKING:
    from tosa_lower import Compiled, Lowered


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        "tosa-lower",
        usage="tosa-lower MODEL -o OUT [options]\n       tosa-lower SUBCOMMAND ...",
        description="Lowers a network to TOSA 1.0, or compiles it for an Arm Ethos-U NPU.",
        epilog="subcommands:\n" + "\n".join(f"  {k:13}{v}" for k, v in SUBCOMMANDS.items()),
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        type=Path,
        metavar="OUT",
        help=".tosa; or with --target also .tflite, .npz or .c",
    )
    parser.add_argument("--report", type=Path, metavar="FILE", help=".json or .html")
    options.add_model_options(parser)
    options.add_npu_options(parser)
    return parser


def main(words: list[str]) -> int:
    given = _parser().parse_args(words)
    npu, suffix = options.npu_arguments(given), given.output.suffix.lower()
    require_option("the output's suffix", suffix, (".tosa", ".tflite", ".npz", ".c"))
    if given.report:
        require_option("the report's suffix", given.report.suffix.lower(), (".json", ".html"))
    if suffix != ".tosa" and not given.target:
        raise UsageError(
            f"a {suffix} output is an NPU program: add --target, such as ethos-u55-128"
        )
    if suffix == ".tosa" and npu:
        raise UsageError(f"--{next(iter(npu)).replace('_', '-')} has no effect on a .tosa output")
    if given.output.resolve() == Path(given.model).resolve():
        raise UsageError(f"{given.output}: the output would replace the model. Choose another name")

    lowered = tosa_lower.lower(given.model, **options.lowering_arguments(given))
    result: Lowered | Compiled = lowered
    if suffix == ".tosa":
        contents = {given.output: lowered.tosa}
    else:
        from tosa_lower.cli.progress import progress_bar

        with progress_bar("scheduling") as progress:
            result = tosa_lower.compile(lowered, given.target, progress=progress, **npu)
        contents = result.files(given.output)

    from tosa_lower.report import summary

    if given.report:
        contents[given.report] = summary.as_json(result)
    files.write(contents)
    print(summary.as_text(result, list(contents)))
    return 0
