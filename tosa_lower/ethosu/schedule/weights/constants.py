"""The constants region: encoded weights, scale records, tables and constant operands."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.base.progress import Progress
from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.architecture import Architecture
from tosa_lower.ethosu.operations import Convolution
from tosa_lower.ethosu.schedule.result import WeightRange, WeightStreams
from tosa_lower.ethosu.schedule.weights.tasks import KernelTask

_FEW_RECORD_BYTES = 320
"""So few are stored again before new weights, which saves their copy a second DMA."""
_MOST_THREADS = 8
"""More would encode sooner, but each can take 200 MB."""


class EncodedWeights(NamedTuple):
    """The records and the weights of some channels, for each core."""

    records: tuple[bytes, ...] = ()
    weights: tuple[bytes, ...] = ()

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.records + self.weights))

    def streams(self, records: tuple[int, int], weights: tuple[int, int]) -> WeightStreams:
        """Given the regions and addresses at which the first core's start."""
        return WeightStreams(
            records[0],
            _spans(self.records, records[1]),
            _spans(self.weights, weights[1]),
            weights[0],
        )


def _spans(parts: tuple[bytes, ...], address: int) -> tuple[WeightRange, ...]:
    lengths = list(map(len, parts))
    return tuple(map(WeightRange, accumulate(lengths, initial=address), lengths))


class Encoder:
    """Encodes the same weights once."""

    def __init__(self, architecture: Architecture) -> None:
        self._architecture = architecture
        self._encoded: dict[object, tuple[bytes, ...]] = {}
        self._encodings: dict[object, EncodedWeights] = {}

    def encodings(
        self, tasks: Sequence[KernelTask], progress: Progress | None
    ) -> list[EncodedWeights]:
        """Empty for a task without records."""
        wanted = {
            task.encoding: task
            for task in tasks
            if isinstance(task.operation, Convolution) and task.encoding not in self._encoded
        }
        # The largest go first, so that no thread is left with one at the end.
        wanted = dict(sorted(wanted.items(), key=lambda entry: -_weights_of(entry[1]).size))
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
        try:
            results = zip(wanted, pool.map(self._encode, wanted.values()), strict=True)
            for done, (key, streams) in enumerate(results, 1):
                self._encoded[key] = streams
                if progress:
                    progress(done, len(wanted))
        finally:
            pool.shutdown(cancel_futures=True)
        return list(map(self._with_records, tasks))

    def _encode(self, task: KernelTask) -> tuple[bytes, ...]:
        return self._architecture.encode_weights(task.kernel, _weights_of(task), task.block.depth)

    def _with_records(self, task: KernelTask) -> EncodedWeights:
        records, kernel, key = task.operation.records, task.kernel, task.encoding
        if records is None:
            return EncodedWeights()
        if (entry := (key, records, kernel.wide_accumulator)) not in self._encodings:
            columns = (records.bias, records.multiplier, records.shift)
            parts = (each[slice(*task.channels)] for each in columns)
            packed = self._architecture.pack_records(kernel, *parts)
            self._encodings[entry] = EncodedWeights(packed, self._encoded.get(key, ()))
        return self._encodings[entry]


def _weights_of(task: KernelTask) -> Array:
    assert isinstance(task.operation, Convolution)
    part = task.operation.weights[slice(*task.channels)]
    return part.swapaxes(1, 2) if task.transposed else part


class Constants:
    """Holds equal bytes once."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._spans: dict[bytes, WeightRange] = {}
        self._arrays: dict[int, WeightRange] = {}
        self._pairs: dict[EncodedWeights, tuple[WeightRange, WeightRange]] = {}

    def to_bytes(self) -> bytes:
        return bytes(self._data)

    def add(self, data: bytes, again: bool = False) -> WeightRange:
        data += bytes(-len(data) % limits.ALIGNMENT)
        if again or data not in self._spans:
            self._spans[data] = WeightRange(len(self._data), len(data))
            self._data += data
        return self._spans[data]

    def add_weights(self, encoding: EncodedWeights) -> tuple[WeightRange, WeightRange]:
        """The weights follow the records, unless one of them is held already."""
        if encoding not in self._pairs:
            records, weights = b"".join(encoding.records), b"".join(encoding.weights)
            are_new = bool(weights) and weights not in self._spans
            again = are_new and len(records) <= _FEW_RECORD_BYTES
            self._pairs[encoding] = self.add(records, again), self.add(weights)
        return self._pairs[encoding]

    def add_array(self, data: Array) -> WeightRange:
        """The caller keeps the array alive."""
        if id(data) not in self._arrays:
            stored = np.ascontiguousarray(data, data.dtype.newbyteorder("<"))
            self._arrays[id(data)] = self.add(stored.tobytes())
        return self._arrays[id(data)]
