"""The library's functions: they check their arguments, run the stages and advise on a refusal."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, get_args

from numpy.typing import ArrayLike

from tosa_lower.base import files
from tosa_lower.base.progress import Progress
from tosa_lower.converters import CONVERTERS, Converter
from tosa_lower.converters.blocks.link import with_own_ports
from tosa_lower.errors import Refused, UsageError, require_option
from tosa_lower.frontends.input_values import read_values
from tosa_lower.graph import Node
from tosa_lower.graph.cutting import Cut
from tosa_lower.pipeline.advice import with_cut
from tosa_lower.pipeline.loading import InputShapes, Model, Operators
from tosa_lower.pipeline.lowering import TYPICAL_TARGET, Io, Layout, Lowered, Recipe
from tosa_lower.pipeline.support import Support, require_supported
from tosa_lower.quantize.options import Activations, CalibrationOptions, Method, Metric, ProgramCost
from tosa_lower.tosa.ir import Block

if TYPE_CHECKING:
    from tosa_lower.formats.samples import SampleSet, SampleSource
    from tosa_lower.pipeline.compiling import Compiled

Names = str | Sequence[str]
Converters = Mapping[type, Converter] | None


def lower(model: Model, *, progress: Progress | None = None, **options: Any) -> Lowered:
    """Lowers a path, a file's bytes, an `onnx.ModelProto` or a layer graph.

    `options` are the command's, as keywords; `recipe_for` lists and describes them.
    """
    recipe = recipe_for(model, **options)
    try:
        return recipe.lower(progress)
    except Refused as refused:
        raise with_cut(refused, recipe) from None


def recipe_for(
    model: Model,
    *,
    input_shapes: InputShapes | None = None,
    input_values: Mapping[str, ArrayLike | files.PathLike] | None = None,
    signature: str | None = None,
    io: Io | None = None,
    layout: Layout = "model",
    target: str | None = None,
    cut_inputs: Names = (),
    cut_outputs: Names = (),
    state: Mapping[str, str] | None = None,
    calibrate: "SampleSource | None" = None,
    activations: Activations | None = None,
    calibration_method: Method | None = None,
    output_ranges: Mapping[str, tuple[float, float]] | None = None,
    flash: int | None = None,
    metric: Metric | None = None,
    npu: Mapping[str, Any] | None = None,
    converters: Converters = None,
    operators: Operators | None = None,
) -> Recipe:
    """Checks the keywords that `lower`, `compile` and `verify` share.

    `input_values` makes inputs constant; each is a number, a list, an array or an `.npy` file.
    `signature` chooses among those of a TFLite model.
    `target` makes `io="quantized"` the default, and chooses forms that the NPU runs well.
    `cut_inputs` and `cut_outputs` name the tensors at which to begin and end. `calibrate` quantises
    a float ONNX model from samples: a file, a folder, an array, arrays by input name, or a list of
    those. `converters` maps layer types of your own to their converters, `operators` ONNX operators
    to their layers. `state` maps each output to the input that takes its value in the next run.
    `output_ranges` gives the values of an output that matter, `flash` limits the program's bytes,
    and `metric` judges in place of the built-in error. `npu` holds the keywords that `compile` will
    be given, so that calibration weighs the cycles and bytes of that very program.
    """
    with files.recording_inputs() as given:
        recipe = Recipe(
            model,
            input_shapes or {},
            read_values(input_values or {}),
            signature,
            Cut(_names(cut_inputs), _names(cut_outputs)),
            io,
            layout,
            target and target.lower(),
            None if calibrate is None else _sample_set(calibrate),
            CalibrationOptions(
                activations or "auto", calibration_method, output_ranges or {}, flash, metric
            ),
            partial(_program_cost, target or TYPICAL_TARGET, npu or {}),
            {**CONVERTERS, **(converters or {})},
            operators or {},
            dict(state or {}),
        )
    _check_options(recipe)
    needing_samples = {
        "--activations": activations,
        "--calibration-method": calibration_method,
        "--output-range": output_ranges or None,
        "--flash": flash,
        "metric": metric,
    }
    for option, value in needing_samples.items():
        if calibrate is None and value is not None:
            raise UsageError(f"{option} needs --calibrate")
    return recipe._replace(input_files=frozenset(given))


def compile(
    model: Model | Lowered,
    target: str | None = None,
    *,
    board: str | None = None,
    optimise: Literal["performance", "size"] = "performance",
    sram: int | None = None,
    stream_input: bool = False,
    backend: Literal["native", "vela"] | None = None,
    config: files.PathLike | Sequence[files.PathLike] = (),
    system_config: str | None = None,
    memory_mode: str | None = None,
    arena_cache_size: int | None = None,
    cop_format: Literal["COP1", "COP2"] = "COP1",
    separate_io_regions: bool = False,
    separate_persistent_region: bool = False,
    progress: Progress | None = None,
    **lowering: Any,
) -> "Compiled":
    """Compiles anything that `lower` takes or gives, and passes other keywords on to it.

    `sram` is a hard limit in bytes. `board` names a preset for that, the target and its memories;
    whatever else is given wins. The four keywords after `memory_mode` are Vela's options.
    With `stream_input`, firmware supplies the largest input a few rows at a time, which only C
    output can ask it for.
    """
    from tosa_lower.ethosu.backend import Goal
    from tosa_lower.ethosu.hw.system import load_target
    from tosa_lower.pipeline.products import compile_model

    configs = [config] if isinstance(config, str | os.PathLike) else config
    if board:
        from tosa_lower.ethosu.hw.boards import load_board

        preset = load_board(board)
        system = preset.target(target, configs, system_config, memory_mode)
        sram = preset.sram if sram is None else sram
    elif target:
        system = load_target(target, configs, system_config, memory_mode)
    else:
        raise UsageError("give a target, such as ethos-u55-128, or a board")
    system = system.with_options(
        arena_cache_size, cop_format, separate_io_regions, separate_persistent_region
    )
    backends = ("native", "vela")
    chosen = backend or backends[0]
    require_option(f"the backend for {system.name}", chosen, backends)
    require_option("optimise", optimise, ("performance", "size"))
    given: Recipe | Lowered
    if not isinstance(model, Lowered):
        npu = {
            "board": board,
            "optimise": optimise,
            "sram": sram,
            "backend": backend,
            "config": config,
            "system_config": system_config,
            "memory_mode": memory_mode,
            "arena_cache_size": arena_cache_size,
            "cop_format": cop_format,
            "separate_io_regions": separate_io_regions,
        }
        given = recipe_for(model, target=system.name, npu=npu, **lowering)
    elif lowering:
        raise UsageError(f"{next(iter(lowering))} has no effect on a model that is lowered already")
    else:
        given = model
    return compile_model(given, system, Goal(optimise, sram), chosen, stream_input, progress)


def supports(model: Model, target: str | None = None, converters: Converters = None) -> Support:
    """Runs the real converters and, with a target, legalisation. It does not ask about SRAM."""
    try:
        require_supported(lower(model, target=target, converters=converters), target)
    except Refused as refusal:
        return Support(refusal.problems)
    return Support()


def layer_blocks(
    graph: Model, converters: Converters = None, **lowering: Any
) -> list[tuple[Node, Block]]:
    """Each layer, after fusion, with the basic block that `lower` links into `main` for it.

    A block's inputs are the layer's run-time inputs, named `input_0` and so on; its outputs are
    named `output_0` and so on. Other keywords go to `lower`.
    """
    lowered = lower(graph, converters=converters, **lowering)
    return [(node, with_own_ports(block)) for node, block in lowered.layer_blocks]


def _program_cost(target: str, npu: Mapping[str, Any], lowered: Lowered) -> ProgramCost:
    compiled = compile(lowered, target, **npu)
    return ProgramCost(compiled.cycles, compiled.flash_bytes, compiled.cycles_by_source())


def _check_options(recipe: Recipe) -> None:
    if recipe.io is not None:
        require_option("io", recipe.io, get_args(Io))
    require_option("layout", recipe.layout, get_args(Layout))
    require_option("activations", recipe.calibrating.activations, get_args(Activations))
    require_option("calibration_method", recipe.calibrating.method or "minmax", get_args(Method))
    if recipe.calibrating.flash is not None and not recipe.target:
        raise UsageError("--flash needs --target")
    if recipe.target:
        from tosa_lower.ethosu.hw.configurations import NAMES

        require_option("target", recipe.target, NAMES)


def _names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _sample_set(source: "SampleSource") -> "SampleSet":
    from tosa_lower.formats.samples import SampleSet

    return SampleSet(source)
