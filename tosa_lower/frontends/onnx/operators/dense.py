"""Matrix products."""

from tosa_lower.frontends.onnx.importer import Importer
from tosa_lower.graph import Tensor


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
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Tensor:
    a = g.transpose(a, (1, 0)) if transA else a
    if b.is_constant and a.is_float and not a.is_constant:
        y = g.fully_connected(a, b if transB else g.transpose(b, (1, 0)))
    else:
        y = g.matmul(a, g.transpose(b, (1, 0)) if transB else b)
    y = y if alpha == 1 else g.mul(y, alpha)
    if c is None or beta == 0:
        return y
    return g.add(y, c if beta == 1 else g.mul(c, beta))
