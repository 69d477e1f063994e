"""Reductions, ArgMax and ArgMin."""

from collections.abc import Callable

from tosa_lower.frontends.onnx.importer import Importer
from tosa_lower.frontends.onnx.operators.common import Ints
from tosa_lower.graph import Tensor


def _reduction(function: str) -> Callable[..., Tensor]:
    def operator(
        g: Importer,
        x: Tensor,
        given: Tensor | None = None,
        *,
        axes: Ints = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        axes = g.ints(given) if given else axes
        return g.reduce(function, x, axes if axes or noop_with_empty_axes else None, bool(keepdims))

    return operator


def _arg(smallest: bool) -> Callable[..., Tensor]:
    def operator(
        g: Importer, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        return g.argmax(
            x, axis, keep_dims=bool(keepdims), last=bool(select_last_index), smallest=smallest
        )

    return operator


ReduceSum, ReduceMean, ReduceProd = map(_reduction, ("sum", "mean", "product"))
ReduceMax, ReduceMin = map(_reduction, ("max", "min"))
ArgMax, ArgMin = _arg(smallest=False), _arg(smallest=True)
