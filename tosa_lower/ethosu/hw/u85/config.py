"""What tells one Ethos-U85 from another."""

from functools import cached_property
from typing import NamedTuple

from tosa_lower.base.frozen import frozen
from tosa_lower.ethosu.hw.architecture import Architecture, Feature
from tosa_lower.ethosu.hw.memories import ReadBuffers
from tosa_lower.ethosu.hw.u85.limits import LIMITS
from tosa_lower.ethosu.hw.u85.registers import COMMANDS

_Area = tuple[int, int]


class ElementRates(NamedTuple):
    """Elements that the output stage makes in a cycle, from Vela's performance model."""

    to_8: int
    to_16: int
    to_32: int
    to_64: int
    chained_32: int
    """Into a chaining buffer with 32 bits on either side, and from two 32-bit operands to fewer."""
    binary_32: int
    resize_16: int
    """Of a 16-bit IFM; an 8-bit one is resized at `to_8`."""


@frozen(eq=False)
class U85Config(Architecture):
    input_bytes: int
    input_units: tuple[_Area, _Area, _Area]
    """The pixels in which the input buffer is allotted, for up to 16, 32 and more bytes a pixel."""
    output_rates: ElementRates
    read_words: ReadBuffers
    """In words of 16 bytes."""

    id_word = 0x20007000
    limits = LIMITS
    commands = COMMANDS
    outputs_whole_bricks = True
    alternates_slices = True
    features = frozenset(Feature) - {Feature.WIDE_ZERO_POINTS, Feature.UPSCALING}

    @cached_property
    def read_buffers(self) -> ReadBuffers:
        return ReadBuffers(*(16 * words for words in self.read_words))

    @property
    def decoders(self) -> int:
        """Of standard weight streams."""
        return 1 << (self.config_word >> 12 & 3)

    @property
    def accumulator_bytes(self) -> int:
        return 64 * self.macs

    @property
    def chaining_bytes(self) -> int:
        return 6 * self.macs

    @property
    def stream_overhead(self) -> int:
        return super().stream_overhead * self.decoders
