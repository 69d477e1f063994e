"""The five Ethos-U85 configurations."""

from tosa_lower.ethosu.hw.memories import ReadBuffers
from tosa_lower.ethosu.hw.u85 import blocks, cost, records, weights
from tosa_lower.ethosu.hw.u85.config import ElementRates, U85Config


class EthosU85(U85Config):
    formats = cost.formats
    bytes_per_weight = weights.bytes_per_weight
    variants = cost.variants
    candidates = blocks.candidates
    pricing = cost.pricing
    slice_depth = blocks.slice_depth
    lanes = weights.lanes
    weight_form = weights.form
    encode_weights = weights.encode
    record_bytes = records.record_bytes
    pack_records = records.pack


CONFIGURATIONS = (
    EthosU85(
        config_word=0x20000117,
        micro_blocks=((1, 2, 8), (1, 1, 16)),
        input_bytes=8192,
        input_units=((1, 2), (1, 1), (1, 1)),
        output_rates=ElementRates(2, 2, 2, 1, 1, 1, 1),
        read_words=ReadBuffers(64, 64, 128, 128, 104),
    ),
    EthosU85(
        config_word=0x20000118,
        micro_blocks=((2, 2, 8), (1, 4, 8), (1, 2, 16)),
        input_bytes=16384,
        input_units=((2, 2), (1, 2), (1, 1)),
        output_rates=ElementRates(4, 4, 4, 2, 2, 2, 2),
        read_words=ReadBuffers(104, 104, 128, 128, 128),
    ),
    EthosU85(
        config_word=0x20001119,
        micro_blocks=((2, 2, 16), (1, 4, 16)),
        input_bytes=16384,
        input_units=((2, 2), (1, 2), (1, 1)),
        output_rates=ElementRates(8, 8, 4, 2, 4, 4, 4),
        read_words=ReadBuffers(128, 128, 256, 256, 128),
    ),
    EthosU85(
        config_word=0x2000251A,
        micro_blocks=((2, 2, 32), (1, 4, 32), (2, 4, 16)),
        input_bytes=16384,
        input_units=((2, 4), (2, 2), (1, 2)),
        output_rates=ElementRates(16, 8, 4, 2, 8, 4, 8),
        read_words=ReadBuffers(256, 256, 416, 208, 256),
    ),
    EthosU85(
        config_word=0x2000261B,
        micro_blocks=((2, 2, 64), (1, 4, 64), (4, 4, 16)),
        input_bytes=32768,
        input_units=((4, 4), (2, 4), (2, 2)),
        output_rates=ElementRates(32, 16, 8, 4, 16, 8, 16),
        read_words=ReadBuffers(256, 256, 512, 256, 256),
    ),
)
