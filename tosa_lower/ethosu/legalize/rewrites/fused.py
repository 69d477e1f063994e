"""The backend's own operators. Each stands for several of TOSA's, and gives the same result."""

from typing import NamedTuple

from tosa_lower.base.arrays import Array, Shape
from tosa_lower.base.frozen import frozen
from tosa_lower.ethosu.legalize.rewrites.affine import Fit
from tosa_lower.ethosu.legalize.values.output_stage import OutputStage
from tosa_lower.tosa.ir import Operator, Value


@frozen(eq=False)
class Fused:
    op: str
    """The last of the TOSA operators, by which a refusal names it."""
    inputs: tuple[Value, ...]
    output: Value
    sources: tuple[str, ...]

    @property
    def outputs(self) -> tuple[Value, ...]:
        return (self.output,)


class FusedBlock(NamedTuple):
    outputs: list[Value]
    operators: list[Operator | Fused]


@frozen(eq=False)
class Lookup(Fused):
    """Any pointwise function of an 8-bit tensor, or an int16 TABLE with its fraction rounded."""

    table: Array


@frozen(eq=False)
class ChannelAffine(Fused):
    """A linear function of an 8-bit tensor that differs from channel to channel."""

    fits: list[Fit]


@frozen(eq=False)
class ShiftedRescale(Fused):
    """`stage((x - zero_point) << shift)`: how LiteRT prepares an operand of ADD."""

    zero_point: int
    shift: int
    stage: OutputStage


@frozen(eq=False)
class GroupedConv2d(Fused):
    """Convolutions of successive channels of one tensor, each rescaled, side by side."""

    first: Operator
    """The first group's CONV2D. The others have its shapes, strides and padding."""
    origin: Shape
    """Where the first group's input starts in the tensor."""
    zero_point: int
    weights: Array
    """[outputs of all groups, height, width, inputs of one], zero point removed."""
    bias: Array
    stage: OutputStage


@frozen(eq=False)
class NormalisingShift(Fused):
    """A left shift whose amount depends only on the value's own leading zeros."""

    amounts: Array
    """For 0 to 32 leading zeros."""


@frozen(eq=False)
class JointReduction(Fused):
    """The reduction `op` over neighbouring axes."""

    axes: tuple[int, ...]
