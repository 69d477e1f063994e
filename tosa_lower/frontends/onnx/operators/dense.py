"""Matrix products."""

from tosa_lower.frontends.onnx.attributes import VALUE
from tosa_lower.frontends.onnx.importer import Importer
from tosa_lower.graph import Tensor
from tosa_lower.graph.builder.core import SHAPES


def MatMul(g: Importer, a: Tensor, b: Tensor) -> Tensor:
    return g.matmul(a, b)


def Gemm(
    g: Importer,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    broadcast: bool = True,
) -> Tensor:
    SHAPES.require(a.rank == b.rank == 2, f"{a} and {b}")
    VALUE.require(a.is_float or alpha % 1 == beta % 1 == 0, f"alpha={alpha}, beta={beta} on {a}")
    a = g.transpose(a, (1, 0)) if transA else a
    if b.is_constant and a.is_float and not a.is_constant:
        y = g.fully_connected(a, b if transB else g.transpose(b, (1, 0)))
    else:
        y = g.matmul(a, g.transpose(b, (1, 0)) if transB else b)
    y = y if alpha == 1 else g.mul(y, alpha)
    if c is None or beta == 0:
        return y
    return g.add(y, c if beta == 1 else g.mul(c, beta))
