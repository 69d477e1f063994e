"""Fixes the shapes of a model's inputs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx
from onnx import helper

from tosa_lower.errors import Problem, Refused, Rule, UsageError
from tosa_lower.graph.tensor import Dtype
from tosa_lower.ports import Shape

STATIC = Rule("Inputs", "every dimension is fixed")
TENSORS = Rule("Inputs", "each is a tensor", "Export the model with tensor inputs.")

_Dims = list[int | str]


class Input(NamedTuple):
    name: str
    shape: Shape
    dtype: Dtype


def declared_dims(info: onnx.ValueInfoProto) -> _Dims | None:
    """A dynamic dimension is its name, or '?'. None if even the rank is unknown."""
    if not info.type.tensor_type.HasField("shape"):
        return None
    dims = info.type.tensor_type.shape.dim
    return [dim.dim_value if dim.dim_value > 0 else str(dim.dim_param or "?") for dim in dims]


def element_type(info: onnx.ValueInfoProto) -> Dtype | None:
    code = info.type.tensor_type.elem_type
    return helper.tensor_dtype_to_np_dtype(code) if code in helper.get_all_tensor_dtypes() else None


def fixed_inputs(
    graph: onnx.GraphProto, given: Mapping[str, Sequence[int]]
) -> tuple[list[Input], list[str]]:
    """The inputs that are not initializers, and a note on each batch size that was chosen."""
    stored = {tensor.name for tensor in graph.initializer}
    infos = [info for info in graph.input if info.name not in stored]
    declared = {info.name: declared_dims(info) for info in infos}
    named = _named_sizes(declared, given)
    inputs, notes, problems = [], [], []
    for info in infos:
        name, dtype = info.name, element_type(info)
        dims = list(given[name]) if name in given else declared[name]
        sizes = [named.get(dim, dim) for dim in dims or ()]
        if sizes and isinstance(sizes[0], str) and all(isinstance(n, int) for n in sizes[1:]):
            sizes[0] = 1
            notes.append(f"the dynamic batch of input '{name}' is taken as 1")
        shape = tuple(size for size in sizes if isinstance(size, int))
        if dtype is None:
            problems.append(TENSORS.broken(info.type.WhichOneof("value")).at([name]))
        elif dims is None or len(shape) < len(sizes):
            example = ",".join(str(n) if isinstance(n, int) else "N" for n in sizes) or "N,..."
            found = "no shape" if dims is None else f"[{', '.join(map(str, sizes))}]"
            remedy = f"Add --input-shape {name}={example} with a number for each N."
            problems.append(Problem((name,), "input", STATIC.text, found, remedy))
        else:
            inputs.append(Input(name, shape, dtype))
    if problems:
        raise Refused(problems)
    return inputs, notes


def _named_sizes(
    declared: Mapping[str, _Dims | None], given: Mapping[str, Sequence[int]]
) -> dict[int | str, int]:
    """Checks the given shapes. A named dimension that one fixes holds for the other inputs too."""
    named: dict[int | str, int] = {}
    for name, shape in given.items():
        if name not in declared:
            known = ", ".join(f"'{other}'" for other in declared)
            raise UsageError(f"--input-shape: the model has no input '{name}'; it has {known}")
        dims = declared[name]
        pairs = list(zip(dims or (), shape, strict=False))
        clash = any(isinstance(dim, int) and dim != size for dim, size in pairs)
        if clash or min(shape, default=1) < 1 or (dims is not None and len(dims) != len(shape)):
            raise UsageError(
                f"--input-shape: {list(shape)} does not fit input '{name}', which is {dims}"
            )
        named.update((dim, size) for dim, size in pairs if isinstance(dim, str) and dim != "?")
    return named
