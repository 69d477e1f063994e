"""The process in which Arm's reference model runs, and the messages that it exchanges.

It is started as a script and imports nothing of the package, so that it starts quickly.
"""

import io
import os
import sys
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray


def evaluate(tosa: bytes, inputs: Sequence[NDArray[Any]]) -> tuple[str, list[NDArray[Any]]]:
    """The name of the graph's status, and its outputs."""
    from tosa_tools import tosa_reference_model as model

    arrays = [np.array(array, order="C") for array in inputs]
    outputs, status = model.run(tosa, arrays, tosa_level="EIGHTK")
    return status.name, list(outputs)


def send(pipe: IO[bytes], head: bytes, arrays: Sequence[NDArray[Any]]) -> None:
    body = io.BytesIO()
    for array in arrays:
        np.save(body, array, allow_pickle=False)
    for part in (head, body.getvalue()):
        pipe.write(len(part).to_bytes(8))
        pipe.write(part)
    pipe.flush()


def receive(pipe: IO[bytes]) -> tuple[bytes, list[NDArray[Any]]]:
    """Raises `EOFError` when the other side has gone."""
    head, body = (_read(pipe, int.from_bytes(_read(pipe, 8))) for _ in range(2))
    stream, arrays = io.BytesIO(body), []
    while stream.tell() < len(body):
        arrays.append(np.load(stream, allow_pickle=False))
    return head, arrays


def _read(pipe: IO[bytes], size: int) -> bytes:
    data = pipe.read(size)
    if len(data) < size:
        raise EOFError
    return data


def _serve() -> None:
    """A request with an empty head runs the previous graph again."""
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # the model prints to standard output
        tosa = b""
        while True:
            head, inputs = receive(sys.stdin.buffer)
            tosa = head or tosa
            status, outputs = evaluate(tosa, inputs)
            send(replies, status.encode(), outputs)


if __name__ == "__main__":
    _serve()
