"""One NPU configuration, as legalisation, scheduling, emission and the simulator ask about it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from enum import Enum, auto
from typing import ClassVar, NamedTuple

from tosa_lower.base.arrays import Array
from tosa_lower.base.frozen import frozen
from tosa_lower.ethosu.hw.blocks import BlockShape
from tosa_lower.ethosu.hw.kernel import Hwc, Kernel, Kind
from tosa_lower.ethosu.hw.limits import ALIGNMENT
from tosa_lower.ethosu.hw.memories import Memories, ReadBuffers
from tosa_lower.ethosu.hw.registers import CommandSet
from tosa_lower.ethosu.hw.traffic import Cost, Pricing
from tosa_lower.ethosu.hw.weights import compressed_bytes

_PRODUCTS = ("u55", "u65", "u85")


class Feature(Enum):
    """What only some generations can do, beside their kinds of operation."""

    WIDE_ZERO_POINTS = auto()
    """16-bit maps take any zero point."""
    UPSCALING = auto()
    """The IFM can be doubled as it is read. Arm's compiler never asks that of the Ethos-U85."""
    WIDE_SCALARS = auto()
    """A scalar operand may have 32 bits."""
    WIDE_EXTREMES = auto()
    """MIN, MAX and ABS take and give 32 bits."""
    OPERAND_SCALES = auto()
    """Each narrow operand has its own scale, and their result takes a multiplier at any width."""
    GENERAL_POOLS = auto()
    """A sum may be padded, and a sum or a maximum takes any scale and any type of result."""
    WIDE_TABLES = auto()
    """A 16-bit table can give its result with the fraction, in 32 bits."""
    WRAPPING = auto()
    """Results keep their low bits unless they are clamped."""
    REORDERED_OFM = auto()
    """A result can be stored transposed or reversed."""
    KEPT_SUMS = auto()
    """Accumulators can start from a map, or from the operation before."""
    INDEXED_DMA = auto()


class Limits(NamedTuple):
    """Those that differ between generations. Pairs are for narrow and for wide accumulators."""

    accumulator_bits: tuple[int, int]
    bias_bits: tuple[int, int]
    multiplier_bits: tuple[int, int]
    block: Hwc
    blockdep: int
    chain_length: int = 1
    """Operations that hand their results on without memory."""
    chain_inputs: int = 2
    """Maps that a whole chain reads from memory."""


@frozen(eq=False)
class Architecture(ABC):
    config_word: int
    """Names the configuration in the driver payload."""
    micro_blocks: tuple[Hwc, ...]
    """The outputs that the MAC array makes at a time. Each operation takes one."""

    id_word: ClassVar[int]
    """Follows the config word, and starts with the architecture's major and minor version."""
    limits: ClassVar[Limits]
    commands: ClassVar[CommandSet]
    features: ClassVar[frozenset[Feature]]
    outputs_whole_bricks: ClassVar[bool] = False
    """Whether results leave the MAC array a brick at a time, however few channels they have."""
    alternates_slices: ClassVar[bool] = False
    """Whether every other block may go through the input channels backwards."""

    @property
    def product(self) -> str:
        return _PRODUCTS[self.config_word >> 28]

    @property
    def macs(self) -> int:
        return 1 << (self.config_word & 0xF)

    @property
    def name(self) -> str:
        return f"ethos-{self.product}-{self.macs}"

    @property
    def cores(self) -> int:
        return 1

    @property
    def dmas_in_flight(self) -> int:
        return {"u55": 1, "u65": 2, "u85": 4}[self.product]

    @property
    def keeps_tables(self) -> bool:
        """Whether the lookup tables outlive an operation that uses none."""
        return True

    @property
    def read_buffers(self) -> ReadBuffers:
        return ReadBuffers()

    @property
    def table_address(self) -> int:
        """Where the lookup tables start, for a DMA."""
        return 0

    def has(self, ability: Kind | Feature) -> bool:
        return ability in self.features or ability in self.commands.words

    @property
    def stream_overhead(self) -> int:
        """About the bytes that headers and padding add to one operation's weights."""
        return 2 * ALIGNMENT

    def formats(self, kernel: Kernel, weights: Array) -> list[Kernel]:
        """The kernel in each weight format that holds these weights and may pay."""
        return [kernel]

    def bytes_per_weight(self, kernel: Kernel, weights: Array) -> float:
        """An estimate for a variant, with its unused lanes."""
        return compressed_bytes(weights, self.lanes(kernel))

    @abstractmethod
    def variants(self, kernel: Kernel) -> list[Kernel]:
        """The kernel in each micro-block and traversal that is worth pricing."""

    @abstractmethod
    def candidates(self, kernel: Kernel) -> BlockShape:
        """Every OFM block of a variant that is legal and worth pricing."""

    @abstractmethod
    def pricing(self, memories: Memories, kernel: Kernel, block: BlockShape) -> Pricing:
        """The size of fast weights is fixed by this kernel's, since it sets the decoder's rate."""

    def kernel_cost(self, memories: Memories, kernel: Kernel, block: BlockShape) -> Cost:
        return self.pricing(memories, kernel, block)(kernel)

    @abstractmethod
    def slice_depth(self, kernel: Kernel) -> int:
        """How many input channels an operation that sums over depth takes at a time."""

    @abstractmethod
    def lanes(self, kernel: Kernel) -> int:
        """The weights that one output channel takes in a stream, with the zeros of unused lanes."""

    @abstractmethod
    def weight_form(self, kernel: Kernel) -> Hashable:
        """Equal for kernels that can read one stream of weights, in blocks of one depth."""

    @abstractmethod
    def encode_weights(self, kernel: Kernel, weights: Array, block_depth: int) -> tuple[bytes, ...]:
        """The streams for weights of [outputs, height, width, inputs]. Each has an aligned size."""

    @abstractmethod
    def record_bytes(self, kernel: Kernel) -> int: ...

    @abstractmethod
    def pack_records(
        self, kernel: Kernel, bias: Array, multiplier: Array, shift: Array
    ) -> tuple[bytes, ...]: ...
