"""From a model to TOSA."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from tosa_lower import files
from tosa_lower.converters import CONVERTERS, Converter
from tosa_lower.converters.conversion import Options
from tosa_lower.converters.link import link
from tosa_lower.errors import UsageError, require_option
from tosa_lower.graph.passes import optimise
from tosa_lower.graph.passes.integer import float_sources
from tosa_lower.graph.ports import describe_ports
from tosa_lower.loading import InputShapes, Model, Operators, load
from tosa_lower.ports import Array, Port
from tosa_lower.running import Feeds, run_tosa
from tosa_lower.tosa.ir import Block
from tosa_lower.tosa.ports import block_ports

Io = Literal["model", "quantized"]
Layout = Literal["model", "nhwc"]


@dataclass(frozen=True)
class Lowered:
    """A TOSA 1.0 graph."""

    block: Block
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    notes: tuple[str, ...] = ()
    """Choices made on the user's behalf."""
    float_nodes: tuple[str, ...] = ()
    """Nodes that work on quantised values but have to compute in float."""

    @cached_property
    def tosa(self) -> bytes:
        """The flatbuffer."""
        from tosa_lower.tosa.writer import serialize

        return serialize(self.block)

    def save(self, path: files.PathLike) -> None:
        files.write({Path(path): self.tosa})

    def run(self, inputs: Feeds) -> dict[str, Array]:
        """Runs the graph on Arm's reference model."""
        return run_tosa(self.tosa, self.inputs, self.outputs, inputs)


def lower(
    model: Model,
    *,
    input_shapes: InputShapes | None = None,
    io: Io | None = None,
    layout: Layout = "model",
    target: str | None = None,
    converters: Mapping[type, Converter] | None = None,
    operators: Operators | None = None,
) -> Lowered:
    """Lowers a path, a file's bytes, an `onnx.ModelProto` or a layer graph.

    `target` implies `io="quantized"`, and chooses forms that the NPU runs well. `converters` maps
    layer types of your own to their converters, `operators` ONNX operators to their layers.
    """
    io = io or ("quantized" if target else "model")
    require_option("io", io, ("quantized",) if target else ("model", "quantized"))
    require_option("layout", layout, ("model", "nhwc"))
    if target:
        from tosa_lower.ethosu.hw.accelerators import NAMES

        require_option("target", target.lower(), NAMES)
    graph, notes = load(model, input_shapes or {}, operators or {})
    if isinstance(graph, Block):
        if layout != "model":
            raise UsageError("--layout: a .tosa file's layout is fixed already")
        return Lowered(graph, *block_ports(graph))
    graph, permutations = optimise(graph, io == "quantized", layout == "nhwc")
    block, imprecise = link(graph, Options({**CONVERTERS, **(converters or {})}, npu=bool(target)))
    inputs, outputs = describe_ports(graph, *permutations)
    return Lowered(block, inputs, outputs, tuple(notes), float_sources(graph) + imprecise)
