"""The six Ethos-U55 and U65 configurations."""

from tosa_lower.ethosu.hw.u55 import blocks, cost, weights
from tosa_lower.ethosu.hw.u55.config import OutputRates, U55Config


class EthosU55(U55Config):
    variants = weights.variants
    candidates = blocks.candidates
    pricing = cost.pricing
    slice_depth = blocks.slice_depth
    lanes = weights.lanes
    weight_form = weights.form
    encode_weights = weights.encode
    record_bytes = weights.record_bytes
    pack_records = weights.pack_records


_RATES_32 = OutputRates(2, 3, 3, 4, 6, 2, 3, 1)
_RATES_64 = OutputRates(1, 1.5, 1.5, 2, 3, 1, 1.5, 1)
_RATES_128 = OutputRates(0.5, 0.75, 0.75, 1, 1.5, 0.75, 1.25, 1)
_RATES_256 = OutputRates(0.25, 0.375, 0.5, 0.5, 0.75, 0.625, 1.125, 1)
_RATES_512 = OutputRates(*(rate / 2 for rate in _RATES_256))

CONFIGURATIONS = (
    EthosU55(0x00001005, ((1, 1, 4),), 16, 2, (4, 4), _RATES_32),
    EthosU55(0x00001006, ((1, 1, 8),), 16, 2, (4, 8), _RATES_64),
    EthosU55(0x00001807, ((1, 2, 8),), 24, 4, (8, 12), _RATES_128),
    EthosU55(0x00003008, ((2, 2, 8),), 48, 8, (16, 20), _RATES_256),
    EthosU55(0x10003008, ((2, 2, 8),), 48, 8, (16, 20), _RATES_256),
    EthosU55(0x10006009, ((2, 2, 8),), 48, 8, (16, 20), _RATES_512),
)
