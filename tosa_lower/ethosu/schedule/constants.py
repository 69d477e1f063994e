"""The constants region: encoded weights, scale records, tables and constant operands."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tosa_lower.ethosu.hw import limits, weights
from tosa_lower.ethosu.hw.accelerators import Accelerator
from tosa_lower.ethosu.hw.registers import Kind
from tosa_lower.ethosu.operations import Convolution
from tosa_lower.ethosu.schedule.jobs import Job
from tosa_lower.ethosu.schedule.pieces import records_of
from tosa_lower.ethosu.schedule.result import Span, Streams
from tosa_lower.ports import Array


class Parcel(NamedTuple):
    """The records and the weights of some channels, for each core."""

    records: tuple[bytes, ...] = ()
    weights: tuple[bytes, ...] = ()

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.records + self.weights))

    def streams(self, region: int, records: int, weights: int) -> Streams:
        """Given the addresses at which the first core's start."""
        return Streams(region, _spans(self.records, records), _spans(self.weights, weights))


def _spans(parts: tuple[bytes, ...], address: int) -> tuple[Span, ...]:
    lengths = list(map(len, parts))
    return tuple(map(Span, accumulate(lengths, initial=address), lengths))


class Encoder:
    """Encodes the same weights once."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._encoded: dict[object, tuple[bytes, ...]] = {}
        self._parcels: dict[object, Parcel] = {}

    def parcel(self, job: Job) -> Parcel:
        """Empty for a job without records."""
        operation, kernel, channels = job.operation, job.kernel, slice(*job.channels)
        records = records_of(operation)
        if records is None:
            return Parcel()
        tensor = operation.weights if isinstance(operation, Convolution) else None
        depthwise = kernel.kind is Kind.DEPTHWISE
        order = weights.Order(
            job.block.depth, kernel.ifm.itemsize, depthwise, kernel.part_kernel, kernel.dilation
        )
        key = (id(tensor), job.channels, job.turned, order)
        if tensor is not None and key not in self._encoded:
            part = tensor[channels].swapaxes(1, 2) if job.turned else tensor[channels]
            self._encoded[key] = weights.encode(self._accelerator, part, order)
        if (key, records) not in self._parcels:
            columns = (records.bias, records.multiplier, records.shift)
            packed = weights.pack_records(self._accelerator, *(each[channels] for each in columns))
            self._parcels[key, records] = Parcel(packed, self._encoded.get(key, ()))
        return self._parcels[key, records]


class Constants:
    """Holds equal bytes once."""

    def __init__(self) -> None:
        self._spans: dict[bytes, Span] = {}
        self._size = 0
        self._arrays: dict[int, Span] = {}

    def to_bytes(self) -> bytes:
        return b"".join(self._spans)

    def add(self, data: bytes) -> Span:
        data += bytes(-len(data) % limits.ALIGNMENT)
        if data not in self._spans:
            self._spans[data] = Span(self._size, len(data))
            self._size += len(data)
        return self._spans[data]

    def add_parcel(self, parcel: Parcel) -> tuple[Span, Span]:
        """The weights follow the records, unless one of them is held already."""
        return self.add(b"".join(parcel.records)), self.add(b"".join(parcel.weights))

    def add_array(self, data: Array) -> Span:
        """The caller keeps the array alive."""
        if id(data) not in self._arrays:
            stored = np.ascontiguousarray(data, data.dtype.newbyteorder("<"))
            self._arrays[id(data)] = self.add(stored.tobytes())
        return self._arrays[id(data)]
