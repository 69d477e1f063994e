"""Runs TOSA on Arm's reference model."""

from collections.abc import Sequence

import numpy as np

from tosa_lower.errors import Error
from tosa_lower.ports import Array


def as_stored(array: Array) -> Array:
    """The array as a TOSA tensor holds it: int64 narrowed, unsigned bits kept."""
    if array.dtype == np.int64:
        return array.astype(np.int32)
    return array.view(f"i{array.itemsize}") if array.dtype.kind == "u" else array


def run_reference(tosa: bytes, inputs: Sequence[Array]) -> list[Array]:
    """The reference model can end the process on a malformed graph, so verify others' first."""
    from tosa_tools import tosa_reference_model as model

    arrays = [np.array(as_stored(np.asarray(array)), order="C") for array in inputs]
    outputs, status = model.run(tosa, arrays, tosa_level="EIGHTK")
    if status == model.GraphStatus.TOSA_UNPREDICTABLE:
        raise Error(
            "the reference model found the result unpredictable: for these inputs an integer "
            "overflows or an index is out of range"
        )
    if status != model.GraphStatus.TOSA_VALID:
        raise Error("the reference model found the graph invalid")
    return list(outputs)
