"""Exact float division. TOSA multiplies by the reciprocal, which can change the last bit."""

from tosa_lower.frontends.onnx.importer import Importer
from tosa_lower.frontends.onnx.operators.common import widened
from tosa_lower.graph import Tensor
from tosa_lower.graph.layers import Binary


def residual(g: Importer, a: Tensor, quotient: Tensor, b: Tensor) -> Tensor:
    """`a - quotient * b` without rounding the product: Dekker's method, for float32."""

    def halves(x: Tensor) -> tuple[Tensor, Tensor]:
        spread = g.mul(x, 2**12 + 1)
        high = g.sub(spread, g.sub(spread, x))
        return high, g.sub(x, high)

    product, parts = g.mul(quotient, b), halves(b)
    lost = product
    for left in halves(quotient):
        for right in parts:
            lost = g.sub(lost, g.mul(left, right))
    return g.add(g.sub(a, product), lost)


def quotient(g: Importer, a: Tensor, b: Tensor) -> Tensor:
    rough = g.div(a, b)
    if rough.is_constant:
        return rough
    refined = g.add(rough, g.div(residual(g, a, rough, b), b))
    # Infinities, and overflow on the way, leave NaN.
    return g.select(g.binary("equal", refined, refined), refined, rough)


def for_rounding(g: Importer, x: Tensor) -> Tensor:
    """`x`, made exact if it is a quotient: rounded down, 41 * (1 / 41) would be 0."""
    node = g.producer(x)
    if not (node and x.is_float and node.layer == Binary("div")):
        return x
    return g.cast(quotient(g, *(widened(g, operand) for operand in node.inputs)), x.dtype)
