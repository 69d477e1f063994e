"""Writing at positions that are computed at run time."""

from tosa_lower.graph.layers.base import Layer


class Scatter(Layer):
    """Its inputs are [rows, width] data, [count, width] new rows, and their distinct indices."""

    data_inputs = slice(2)

    @property
    def selects(self) -> bool:
        return True
