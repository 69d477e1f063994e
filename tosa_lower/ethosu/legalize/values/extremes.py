"""The minimum or maximum of 32-bit maps, for which the Ethos-U55 and U65 have no operation."""

from dataclasses import replace

import numpy as np

from tosa_lower.ethosu.hw.architecture import Feature
from tosa_lower.ethosu.hw.kernel import Kind
from tosa_lower.ethosu.legalize.values import kernels
from tosa_lower.ethosu.legalize.values.network_builder import NetworkBuilder
from tosa_lower.ethosu.legalize.values.output_stage import Destination
from tosa_lower.ethosu.legalize.values.stored import Stored
from tosa_lower.ethosu.operations import Activation


def wide_extreme(builder: NetworkBuilder, kind: Kind, a: Stored, b: Stored, place: Stored) -> None:
    """Each operand is multiplied by 1 where it wins and by 0 elsewhere. No step can overflow."""
    end = Destination(place, Activation())
    if builder.architecture.has(Feature.WIDE_EXTREMES):
        kernels.elementwise(builder, kind, a, b, end)
        return
    # floor(b / 2) - ceil(a / 2) is negative if a > b, and not if a < b.
    sign = builder.allocate(place.shape, 1)
    halves = _half_rounded_down(builder, b), _half_rounded_up(builder, a)
    kernels.elementwise(builder, Kind.SUB, *halves, Destination(sign, Activation((-1, 0))))
    a_larger = _result(builder, Kind.MUL, sign, builder.constant(-1, 1))
    b_larger = _result(builder, Kind.MUL, replace(sign, zero_point=-1), builder.constant(1, 1))
    a_wins, b_wins = (a_larger, b_larger) if kind is Kind.MAX else (b_larger, a_larger)
    terms = _result(builder, Kind.MUL, a, a_wins), _result(builder, Kind.MUL, b, b_wins)
    kernels.elementwise(builder, Kind.ADD, *terms, end)


def _half_rounded_up(builder: NetworkBuilder, x: Stored) -> Stored:
    if (values := x.values()) is not None:
        return builder.constant(values - (values >> 1), 4)
    return _result(builder, Kind.SHR, x, builder.constant(1, 4))


def _half_rounded_down(builder: NetworkBuilder, x: Stored) -> Stored:
    if (values := x.values()) is not None:
        return builder.constant(values >> 1, 4)
    return _result(builder, Kind.SUB, x, _half_rounded_up(builder, x))


def _result(builder: NetworkBuilder, kind: Kind, a: Stored, b: Stored) -> Stored:
    place = builder.allocate(np.broadcast_shapes(a.shape, b.shape), 4)
    kernels.elementwise(builder, kind, a, b, Destination(place, Activation()))
    return place
