"""`tosa-lower MODEL -o OUT`"""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from pathlib import Path
from typing import TYPE_CHECKING

import tosa_lower
from tosa_lower.cli import SUBCOMMANDS, options
from tosa_lower.cli.progress import progress_bar
from tosa_lower.errors import UsageError, require_option
from tosa_lower.formats import saving

if TYPE_CHECKING:
    from tosa_lower import Compiled, Lowered


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        "tosa-lower",
        usage="tosa-lower MODEL -o OUT [options]\n"
        "       tosa-lower SUBCOMMAND ...\n"
        "       tosa-lower --version",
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
    parser.add_argument(
        "--save-quantized",
        "--save-quantised",
        type=Path,
        metavar="FILE.onnx",
        help="with --calibrate, also write the quantised ONNX model",
    )
    options.add_model_options(parser)
    options.add_npu_options(parser)
    return parser


def main(words: list[str]) -> int:
    if "--version" in words:
        from importlib.metadata import version

        print(f"tosa-lower {version('tosa-lower')}")
        return 0
    given = _parser().parse_args(words)
    _check_outputs(given)
    result: Lowered | Compiled
    if given.output.suffix.lower() == ".tosa":
        result = lowered = lower(given)
        if given.target:
            from tosa_lower.pipeline.support import require_quantized

            require_quantized(lowered)
        contents = {given.output: lowered.tosa}
    else:
        result = compile(given)
        lowered, contents = result.lowered, result.files(given.output)
    if lowered.calibration and given.save_quantized:
        contents[given.save_quantized] = lowered.calibration.model.SerializeToString()

    from tosa_lower.report import summary

    if given.report and given.report.suffix.lower() == ".html":
        from tosa_lower.report.page import as_html

        contents[given.report] = as_html(result, Path(given.model).name)
    elif given.report:
        contents[given.report] = summary.as_json(result)
    saving.save(contents)
    print(summary.as_text(result, list(contents)))
    return 0


def lower(given: Namespace) -> "Lowered":
    """As `options.add_model_options` ask."""
    with progress_bar("calibrating", wanted=bool(given.calibrate)) as progress:
        lowering, npu = options.lowering_arguments(given), options.npu_arguments(given)
        return tosa_lower.lower(given.model, progress=progress, npu=npu, **lowering)


def compile(given: Namespace) -> "Compiled":
    """As `options.add_npu_options` ask too."""
    model, lowering = given.model, options.lowering_arguments(given)
    if given.calibrate:  # which has a bar of its own
        model, lowering = lower(given), {"target": given.target}
    with progress_bar("scheduling") as progress:
        return tosa_lower.compile(
            model, progress=progress, **lowering, **options.npu_arguments(given)
        )


def _check_outputs(given: Namespace) -> None:
    npu, suffix = options.npu_arguments(given), given.output.suffix.lower()
    require_option("the output's suffix", suffix, (".tosa", ".tflite", ".npz", ".c"))
    if given.report:
        require_option("the report's suffix", given.report.suffix.lower(), (".json", ".html"))
    if given.save_quantized:
        if not given.calibrate:
            raise UsageError("--save-quantized needs --calibrate")
        require_option("--save-quantized's suffix", given.save_quantized.suffix.lower(), (".onnx",))
    if suffix != ".tosa" and not given.target:
        raise UsageError(
            f"a {suffix} output is an NPU program: add --target, such as ethos-u55-128"
        )
    if suffix == ".tosa" and npu:
        raise UsageError(f"--{next(iter(npu)).replace('_', '-')} has no effect on a .tosa output")
    if given.stream_input:
        require_option("with --stream-input, the output's suffix", suffix, (".c",))
    header = given.output.with_suffix(".h") if suffix == ".c" else None
    outputs = [path for path in (given.output, header, given.save_quantized, given.report) if path]
    # Saving checks again, but that may be minutes away.
    for output in outputs:
        saving.require_spared(output, [given.model], "the model")
        saving.require_spared(output, filter(None, [given.calibrate]), "the samples")
    saving.require_replaceable(outputs)
