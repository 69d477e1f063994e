"""Runs a result on the user's arrays: TOSA on the reference model, a program on the simulator."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from tosa_lower.errors import UsageError
from tosa_lower.ports import Array, Port
from tosa_lower.rescale.scaling import quantize

if TYPE_CHECKING:
    from tosa_lower.ethosu.hw.program import Program

Feeds = Mapping[str, ArrayLike] | Sequence[ArrayLike]


def run_tosa(
    tosa: bytes, inputs: Sequence[Port], outputs: Sequence[Port], feeds: Feeds
) -> dict[str, Array]:
    from tosa_lower.tosa.reference import run_isolated

    return _named(outputs, run_isolated(tosa, [matched(inputs, feeds)])[0])


def run_program(program: "Program", feeds: Feeds) -> dict[str, Array]:
    from tosa_lower.ethosu import sim

    results = sim.run(program, matched([each.port for each in program.inputs], feeds))
    return _named([each.port for each in program.outputs], results)


def _named(ports: Sequence[Port], arrays: Sequence[Array]) -> dict[str, Array]:
    return {
        p.name: array.view(p.dtype).reshape(p.shape) for p, array in zip(ports, arrays, strict=True)
    }


def matched(ports: Sequence[Port], feeds: Feeds) -> list[Array]:
    """An array for each port: by name if all are there, else by order."""
    if isinstance(feeds, Mapping):
        by_name = all(port.name in feeds for port in ports)
        if not by_name and any(
            k != p.name for k, p in zip(feeds, ports, strict=False) if k in [q.name for q in ports]
        ):
            raise _mismatch(ports, ", ".join(f"'{name}'" for name in feeds))
        feeds = [feeds[key] for key in ([port.name for port in ports] if by_name else feeds)]
    if len(feeds) != len(ports):
        raise _mismatch(ports, f"{len(feeds)} array(s)")
    return [fitted(port, np.asarray(array)) for port, array in zip(ports, feeds, strict=True)]


def _mismatch(ports: Sequence[Port], given: str) -> UsageError:
    names = ", ".join(f"'{port.name}'" for port in ports) or "none"
    return UsageError(f"the inputs are {names}, but {given} given")


def fitted(port: Port, array: Array) -> Array:
    """In the port's shape and type. Real values for a quantised port are quantised."""
    dtype = np.dtype(port.dtype)
    if [n for n in array.shape if n != 1] != [n for n in port.shape if n != 1]:
        raise UsageError(
            f"input '{port.name}' has shape {list(port.shape)}, not {list(array.shape)}"
        )
    array = array.reshape(port.shape)
    if array.dtype.kind == "f" and port.scale is not None:
        return quantize(array, port.scale, port.zero_point or 0, dtype)
    if array.dtype.kind in "iu" and dtype.kind in "iu" and array.itemsize == dtype.itemsize:
        return array.astype(dtype)  # TOSA and Vela's files do not say whether a port is signed
    if array.dtype.kind in "biuf" and (dtype.kind == "f" or array.dtype.kind != "f"):
        converted = array.astype(dtype)
        if dtype.kind == "f" or np.array_equal(converted, array):
            return converted
    raise UsageError(
        f"input '{port.name}' is {dtype}, which cannot hold these {array.dtype} values"
    )


def random_inputs(ports: Sequence[Port], seed: int) -> list[Array]:
    """Quantised inputs over their whole range, normal floats, and 0 or 1 for other integers."""
    rng = np.random.default_rng(seed)

    def sample(port: Port) -> Array:
        dtype = np.dtype(port.dtype)
        if dtype.kind == "f":
            return np.asarray(rng.standard_normal(port.shape), dtype)
        whole = dtype.kind in "iu" and dtype.itemsize <= 2
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if whole else (0, 1)
        return np.asarray(rng.integers(low, high, port.shape, endpoint=True), dtype)

    return [sample(port) for port in ports]
