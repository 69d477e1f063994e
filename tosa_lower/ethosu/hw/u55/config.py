"""What tells one Ethos-U55 or U65 from another."""

from typing import NamedTuple

from tosa_lower.base.frozen import frozen
from tosa_lower.ethosu.hw.architecture import Architecture, Feature
from tosa_lower.ethosu.hw.kernel import Hwc
from tosa_lower.ethosu.hw.limits import TABLE_BYTES
from tosa_lower.ethosu.hw.u55.limits import BANK_BYTES, LIMITS
from tosa_lower.ethosu.hw.u55.registers import COMMANDS


class OutputRates(NamedTuple):
    """Cycles that the output stage spends on one element, from Vela's performance model."""

    plain: float
    multiply: float
    """Also any result taken from a 40-bit accumulator."""
    multiply_to_32: float
    add: float
    add_rescaling: float
    unary_32: float
    binary_32: float
    table: float


@frozen(eq=False)
class U55Config(Architecture):
    banks: int
    """SHRAM banks of one core."""
    ifm_granule: int
    """Banks, for 8- and 16-bit inputs; 32-bit ones take twice as many."""
    accumulator_granules: tuple[int, int]
    """Banks, for 32- and 40-bit accumulators."""
    output_rates: OutputRates

    id_word = 0x10066001
    limits = LIMITS
    commands = COMMANDS
    features = frozenset({Feature.WIDE_ZERO_POINTS, Feature.UPSCALING})

    @property
    def micro_block(self) -> Hwc:
        return self.micro_blocks[0]

    @property
    def cores(self) -> int:
        return 2 if self.macs == 512 else 1

    @property
    def keeps_tables(self) -> bool:
        return self.banks > 16

    @property
    def table_address(self) -> int:
        return self.banks * BANK_BYTES - TABLE_BYTES
