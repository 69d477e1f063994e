"""Makes ExecuTorch's Ethos-U flow compile with tosa-lower.

ExecuTorch has no hook for a compiler. It calls `vela.main(argv)` in its own process and packs the
`.npz` that this leaves, so for the length of a `with` block we stand in for that one name.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal
from unittest.mock import patch

from tosa_lower.cli import vela
from tosa_lower.errors import Error, UsageError

if TYPE_CHECKING:
    from tosa_lower import Compiled

_CALLER = "executorch.backends.arm.arm_vela"
_RELIED_ON = ("vela.main(", "_vela.npz")
"""In that module's source: the call that we replace, and the file that it then reads."""


@contextmanager
def compiling(
    *, optimise: Literal["performance", "size"] | None = None, sram: int | None = None
) -> Iterator[list["Compiled"]]:
    """Inside it, lowering with an `EthosUPartitioner` gives tosa-lower's programs.

    The NPU and its memories are the compile spec's. `optimise` and `sram` are as for `compile`,
    and hold for each delegate. The list that it gives gains each delegate as it is compiled.
    """
    delegates: list[Compiled] = []
    goal: dict[str, Any] = {"sram": sram} | ({"optimise": optimise} if optimise else {})

    def main(argv: Sequence[str]) -> int:
        # ExecuTorch ignores the status, so a failure has to be an exception.
        given = vela.parse_strictly(argv)
        result = vela.compile(given, **goal)
        if result.program.state and not given.separate_persistent_region:
            raise Error(
                "this delegate has state, for which the compile spec gives it no region: "
                "call its set_delegate_mutable_buffers(), or export the buffers as inputs"
            )
        vela.save(result, given)
        delegates.append(result)
        return 0

    with patch.object(_caller(), "vela", SimpleNamespace(main=main)):
        yield delegates


def _caller() -> ModuleType:
    try:
        version = import_module("executorch.version").__version__
    except ImportError as error:
        raise UsageError(
            "ExecuTorch is not installed. Install tosa-lower with its `executorch` extra"
        ) from error
    different = Error(
        f"ExecuTorch {version} does not call its Ethos-U compiler as {_CALLER} did in 1.5, "
        "so tosa-lower cannot stand in for it. Install a version that the `executorch` extra allows"
    )
    try:
        module = import_module(_CALLER)
        source = inspect.getsource(module)
    except (ImportError, OSError) as error:
        raise different from error
    if not hasattr(module, "vela") or not all(part in source for part in _RELIED_ON):
        raise different
    return module
