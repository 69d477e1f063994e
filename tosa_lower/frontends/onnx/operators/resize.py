"""Resize and Upsample."""

from collections.abc import Callable, Sequence

import numpy as np

from tosa_lower.frontends.onnx.importer import Importer
from tosa_lower.frontends.onnx.operators.common import (
    Ints,
    require_choice,
    to_channels_first,
    to_channels_last,
)
from tosa_lower.graph import Tensor
from tosa_lower.graph.builder.core import MAX_ELEMENTS, SIZE, normal_axis
from tosa_lower.ports import Array

_POSITIONS: dict[str, Callable[[Array, float, int], Array]] = {
    "half_pixel": lambda i, scale, _: (i + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda i, scale, _: (i + 0.5) / scale - 0.5 if len(i) > 1 else 0 * i,
    "asymmetric": lambda i, scale, _: i / scale,
    "align_corners": lambda i, _, size: i * (size - 1) / max(len(i) - 1, 1),
    "tf_half_pixel_for_nn": lambda i, scale, _: (i + 0.5) / scale,
}
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def Resize(
    g: Importer,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    if g.opset < 11:
        return Upsample(g, x, roi, mode=mode)
    require_choice("antialias", antialias, (0,))
    require_choice("keep_aspect_ratio_policy", keep_aspect_ratio_policy, ("stretch",))
    require_choice("coordinate_transformation_mode", coordinate_transformation_mode, _POSITIONS)
    require_choice("nearest_mode", nearest_mode, _NEAREST)
    axes = [normal_axis(axis, x.rank) for axis in axes or range(x.rank)]
    if sizes and sizes.size:
        wanted = {a: (n / x.shape[a], n) for a, n in zip(axes, g.ints(sizes), strict=True)}
    else:
        assert scales, "neither scales nor sizes"
        wanted = _scaled(x, axes, g.known(scales).tolist())
    return _resize(g, x, wanted, mode, coordinate_transformation_mode, nearest_mode)


def Upsample(
    g: Importer,
    x: Tensor,
    given: Tensor | None = None,
    *,
    mode: str = "nearest",
    scales: Sequence[float] = (),
) -> Tensor:
    wanted = _scaled(x, range(x.rank), g.known(given).tolist() if given else scales)
    return _resize(g, x, wanted, mode, "asymmetric", None)


def _scaled(x: Tensor, axes: Ints, scales: Sequence[float]) -> dict[int, tuple[float, int]]:
    return {a: (s, int(np.float32(s) * x.shape[a])) for a, s in zip(axes, scales, strict=True)}


def _resize(
    g: Importer,
    x: Tensor,
    wanted: dict[int, tuple[float, int]],
    mode: str,
    convention: str,
    rounding: str | None,
) -> Tensor:
    """`wanted` has each axis's scale and new length."""
    require_choice("mode", mode, ("nearest", "linear"))
    linear = mode == "linear"
    reads = [np.arange(size, dtype=float) for size in x.shape]
    changed = {axis for axis, pair in wanted.items() if pair != (1, x.shape[axis])}
    for axis in changed:
        scale, count = wanted[axis]
        SIZE.require(0 < count <= MAX_ELEMENTS // 256, f"a length of {count}")
        # Which neighbour is nearest at a tie depends on the precision that runtimes work in.
        outputs = np.arange(count, dtype=np.float64 if linear else np.float32)
        reads[axis] = _POSITIONS[convention](outputs, scale, x.shape[axis])
        if not linear:
            reads[axis] = _NEAREST[rounding or ("ceil" if scale < 1 else "floor")](reads[axis])
    if not changed:
        return x
    if x.rank in (3, 4) and min(changed) > 1:
        rows, columns = (*reads[2:], np.zeros(1))[:2]
        return to_channels_first(g, g.resize(to_channels_last(g, x), rows, columns, linear), x.rank)
    if x.rank == 4 and changed <= {1, 2}:
        return g.resize(x, reads[1], reads[2], linear)
    for axis in sorted(changed):
        x = g.resample(x, axis, reads[axis], linear)
    return x
