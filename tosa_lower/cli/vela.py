"""`tosa-lower vela ...`: Vela's command line and output files."""

from argparse import SUPPRESS, ArgumentError, ArgumentParser, Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tosa_lower
from tosa_lower.base import files
from tosa_lower.cli.options import subcommand_parser
from tosa_lower.cli.progress import progress_bar
from tosa_lower.errors import UsageError
from tosa_lower.formats import saving

if TYPE_CHECKING:
    from tosa_lower import Compiled

_TUNING_FLAGS = (
    *("timing", "show-subgraph-io-summary", "force-symmetric-int-weights"),
    *("debug-force-legacy-core", "debug-force-regor"),
    *(f"disable-{part}" for part in ("chaining", "fwd", "cascading", "buffering", "ifm-reuse")),
    *(f"verbose-{part}" for part in ("all", "config", "graph", "quantization", "packing")),
    *(f"verbose-{part}" for part in ("tensor-purpose", "tensor-format", "schedule", "allocation")),
    *(f"verbose-{part}-command-stream" for part in ("high-level", "register")),
    *(f"verbose-{part}" for part in ("operators", "weights", "cycle-estimate")),
    *(f"verbose-{part}" for part in ("performance", "progress")),
)
_TUNING_VALUES = (
    "tensor-allocator",
    "max-block-dependency",
    "recursion-limit",
    "hillclimb-max-iterations",
)
_REFUSED: dict[str, tuple[dict[str, Any], str]] = {
    "cpu-tensor-alignment": (
        {"type": int, "default": 16},
        "tensors are aligned to 16 bytes, which is what the NPU and TFLite Micro need",
    ),
    "experimental-softmax-int16-neg-exp-range": (
        {"type": float, "default": 10.0},
        "int16 SOFTMAX equals LiteRT's, whose range is 10",
    ),
    "ignore-ops": (
        {"action": "append"},
        "whatever the NPU can run exactly goes there. Use --cut-output of `tosa-lower` instead",
    ),
    "api-version": (
        {"action": "store_true", "default": False},
        "Vela's Python API is not provided. The library is `tosa_lower.compile`",
    ),
    "enable-debug-db": (
        {"action": "store_true", "default": False},
        "there is no debug database. Use --report or `inspect` of `tosa-lower` instead",
    ),
}
"""Options that change what Vela writes, with why only their defaults are taken."""
_DEFAULT_SECTION = "internal-default"


def main(words: list[str]) -> int:
    parser = _parser()
    given = parser.parse_args(words)
    if given.version or given.list_config_files or given.list_configs:
        print("\n".join(_listing(given)))
    elif given.supported_ops_report:
        _write_operator_page()
    elif given.network is None:
        parser.error("the following argument is required: NETWORK")
    else:
        _build(given)
    return 0


def _parser() -> ArgumentParser:
    parser = subcommand_parser("vela")
    parser.epilog = "Options that only tune Vela's internals are accepted, and have no effect."
    add = parser.add_argument
    add("network", metavar="NETWORK", nargs="?", type=Path, help="a .tflite, .tosa or .onnx file")
    add("--accelerator-config", metavar="NPU", default="ethos-u55-256", help="default: %(default)s")
    add("--config", action="append", default=[], metavar="INI", help="repeatable")
    add("--system-config", metavar="NAME", default=_DEFAULT_SECTION)
    add("--memory-mode", metavar="NAME", default=_DEFAULT_SECTION)
    add("--optimise", type=str.lower, choices=("performance", "size"), default="performance")
    add("--arena-cache-size", type=int, metavar="BYTES", help="replaces the memory mode's")
    add("--output-dir", type=Path, metavar="DIR", default="output", help="default: %(default)s")
    add("--output-format", choices=("tflite", "raw"), default="tflite")
    add("--cop-format", choices=("COP1", "COP2"), default="COP1", help="of the driver's payload")
    add("--separate-io-regions", action="store_true", help="needs --cop-format COP2")
    add("--separate-persistent-region", action="store_true", help="state in region 5; needs raw")
    add("--show-cpu-operations", action="store_true", help="the summary always names them")
    add("--supported-ops-report", action="store_true", help="write SUPPORTED_OPS.md")
    add("--list-config-files", action="store_true", help="list the .ini files that Vela ships")
    add("--list-configs", metavar="INI", help="list the sections of an .ini file")
    add("--version", action="store_true")
    for name in _TUNING_FLAGS:
        add(f"--{name}", dest="tuning", action="append_const", const=name, help=SUPPRESS)
    for name in _TUNING_VALUES:
        add(
            f"--{name}",
            dest="tuning",
            action="append",
            type=partial(_its_name, name),
            help=SUPPRESS,
        )
    for name, (settings, _) in _REFUSED.items():
        add(f"--{name}", dest=name, help=SUPPRESS, **settings)
    return parser


def _its_name(name: str, _: str) -> str:
    return name


def _require_honoured(given: Namespace) -> None:
    for name, (settings, reason) in _REFUSED.items():
        if getattr(given, name) != settings.get("default"):
            raise UsageError(f"--{name} is not available: {reason}")
    if given.separate_persistent_region and given.output_format != "raw":
        raise UsageError("--separate-persistent-region needs --output-format raw")


def parse_strictly(words: Sequence[str]) -> Namespace:
    """For a caller in Python, whom a wrong option must reach as an exception."""
    parser = _parser()
    parser.exit_on_error = False
    try:
        given, unknown = parser.parse_known_args(words)
    except ArgumentError as error:
        raise UsageError(str(error)) from None
    if unknown:
        raise UsageError(f"these are not options of Vela's that we know: {' '.join(unknown)}")
    return given


def compile(given: Namespace, **overrides: Any) -> "Compiled":
    """`overrides` are keywords of `tosa_lower.compile`."""
    _require_honoured(given)
    sections = {"system_config": given.system_config, "memory_mode": given.memory_mode}
    keywords = {
        "io": "model",
        "optimise": given.optimise,
        "config": given.config,
        "arena_cache_size": given.arena_cache_size,
        "cop_format": given.cop_format,
        "separate_io_regions": given.separate_io_regions,
        "separate_persistent_region": given.separate_persistent_region,
        **{key: section for key, section in sections.items() if section != _DEFAULT_SECTION},
    }
    return tosa_lower.compile(given.network, given.accelerator_config, **keywords | overrides)


def save(result: "Compiled", given: Namespace) -> list[Path]:
    """Under the names that Vela gives its files."""
    from tosa_lower.report import vela_summary

    name = given.network.stem
    suffix = ".npz" if given.output_format == "raw" else ".tflite"
    contents = result.files(given.output_dir / f"{name}_vela{suffix}")
    table = given.output_dir / f"{name}_summary_{result.target.system_config}.csv"
    contents[table] = vela_summary.as_csv(result, name)
    given.output_dir.mkdir(parents=True, exist_ok=True)
    saving.save(contents, result.lowered.input_files)
    return list(contents)


def _build(given: Namespace) -> None:
    from tosa_lower.report import summary

    with progress_bar("scheduling") as progress:
        result = compile(given, progress=progress)
    print(summary.as_text(result, save(result, given)))
    if given.tuning:
        options = ", ".join(f"--{each}" for each in dict.fromkeys(given.tuning))
        print(f"{'note':8}these tune Vela's internals, and have no effect here: {options}")


def _listing(given: Namespace) -> list[str]:
    from importlib.metadata import version

    from tosa_lower.ethosu.hw import system

    if given.version:
        return [version("tosa-lower")]
    if given.list_configs:
        return system.Ini([system.locate_config(given.list_configs)]).titles()
    return system.packaged_configs()


def _write_operator_page() -> None:
    from tosa_lower.report import operators

    path = Path("SUPPORTED_OPS.md")
    files.write({path: operators.page().encode()})
    print(f"wrote {path}")
