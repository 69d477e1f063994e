"""Each kind of broken stream is caught, and the nearest legal stream is not."""

import numpy as np
import pytest

from support.streams import (
    ARENA_BYTES,
    RESULT,
    SHAPE,
    altered,
    coefficients,
    dma,
    dma_wait,
    ifm,
    ifm2,
    input_holding,
    kernel_wait,
    ofm,
    operation,
    program,
)
from tosa_lower.ethosu import sim
from tosa_lower.ethosu.hw import registers
from tosa_lower.ethosu.hw.kernel import Kind
from tosa_lower.ethosu.hw.registers import KERNEL_STRIDE, TABLE_REGION, Opcode, Reg
from tosa_lower.ethosu.hw.u55.registers import IFM2_BROADCAST, TABLE_ACTIVATION
from tosa_lower.ethosu.sim import checker, decoding, hazards, machine, shadow, windows
from tosa_lower.ethosu.sim import rules as shared
from tosa_lower.ethosu.sim.u55 import arithmetic, legality

CONSTANTS, CONV = coefficients(np.ones((16, 1, 1, 16), int))
WRITTEN_WEIGHTS = operation(
    Kind.CONV, **CONV | {"OFM_BASE0": 9216, "WEIGHT_REGION": 1, "WEIGHT_BASE": RESULT}
)
WIDE = ifm(itemsize=4) | ifm2(itemsize=4) | ofm(itemsize=4)
SUM = ofm(shape=(4, 4, 1))
PADDED = {"KERNEL_WIDTH_M1": 1, "IFM_PAD_LEFT": 1}
TABLE = {"ACTIVATION": TABLE_ACTIVATION}
LOAD_TABLE = dma(0, 22 * 1024, source_region=0, region=TABLE_REGION) + dma_wait()
SCALAR = {"IFM2_BROADCAST": IFM2_BROADCAST.pack(scalar=1), "IFM2_SCALAR": 1}
HUGE = (65536, 65536, 16)
COPY = Kind.AVERAGE_POOL


def rules(*parts, **options):
    return [finding.rule for finding in sim.check(program(*parts, **options))]


def tall(rows):
    return {"KERNEL_HEIGHT_M1": rows - 1, "IFM_PAD_TOP": rows - 1}


# The rule, the operation, legal registers, and the change that breaks them.
REGISTER_FAULTS = {
    "unset": (decoding.UNSET, COPY, {}, {"IFM_PAD_TOP": None}),
    "unset second tile": (decoding.UNSET, COPY, {}, {"IFM_HEIGHT0_M1": 1}),
    "reserved upscale": (decoding.RESERVED, COPY, {}, {"IFM_UPSCALE": 3}),
    "reserved rounding": (decoding.RESERVED, COPY, {}, ofm(rounding=3)),
    "only padding": (decoding.EMPTY_IFM, Kind.CONV, CONV, {"IFM_PAD_BOTTOM": 4}),
    "huge": (shared.TOO_LARGE, COPY, {}, ifm(shape=HUGE) | ofm(shape=HUGE)),
    "cores": (legality.CORES, COPY, {}, {"PARALLEL_MODE": 1}),
    "odd block": (legality.BLOCK_SHAPE, COPY, {}, {"OFM_BLK_WIDTH_M1": 2}),
    "half a brick": (legality.BLOCK_SHAPE, COPY, {}, {"OFM_BLK_DEPTH_M1": 7}),
    "IFM buffer": (legality.SHRAM_LAYOUT, COPY, {}, {"IFM_IB_END": 5}),
    "accumulators": (legality.SHRAM_LAYOUT, COPY, {}, {"AB_START": 15}),
    "40-bit accumulators": (legality.SHRAM_LAYOUT, COPY, {}, {"ACC_FORMAT": 1}),
    "buffers overlap": (legality.SHRAM_LAYOUT, COPY, {"IFM_IB_END": 14}, {"IFM_IB_END": 15}),
    "IFM2 buffer": (legality.SHRAM_LAYOUT, Kind.ADD, {"IFM2_IB_START": 18}, {"IFM2_IB_START": 19}),
    "big block": (
        legality.SHRAM_LAYOUT,
        COPY,
        {"OFM_BLK_HEIGHT_M1": 15},
        {"OFM_BLK_HEIGHT_M1": 16},
    ),
    "stride 4": (
        shared.STRIDE,
        COPY,
        {"IFM_WIDTH0_M1": 20, "KERNEL_STRIDE": KERNEL_STRIDE.pack(x_m1=2)},
        {"KERNEL_STRIDE": KERNEL_STRIDE.pack(x_m1=3)},
    ),
    "upscaled stride": (shared.STRIDE, COPY, {"IFM_UPSCALE": 1}, {"KERNEL_STRIDE": 1}),
    "dilated pool": (
        shared.DILATION,
        COPY,
        {},
        {"KERNEL_STRIDE": KERNEL_STRIDE.pack(dilation_x_m1=1)},
    ),
    "tall convolution": (shared.KERNEL_SIZE, Kind.CONV, CONV | tall(64), tall(65)),
    "big padded average": (shared.KERNEL_SIZE, COPY, tall(8), tall(9)),
    "padding": (
        legality.PADDING,
        Kind.MAX_POOL,
        {"KERNEL_HEIGHT_M1": 130, "IFM_PAD_BOTTOM": 128, "IFM_HEIGHT0_M1": 9},
        {"IFM_PAD_BOTTOM": 129},
    ),
    "empty window": (shared.EMPTY_WINDOW, Kind.MAX_POOL, PADDED, {"IFM_PAD_LEFT": 2}),
    "upscaled ADD": (shared.ELEMENTWISE_UPSCALE, Kind.ADD, {}, {"IFM_UPSCALE": 1}),
    "32-bit pool": (shared.INPUT_SIZE, COPY, ifm(itemsize=2), ifm(itemsize=4)),
    "narrow CLZ": (shared.INPUT_SIZE, Kind.CLZ, WIDE, ifm()),
    "8-bit LRELU": (shared.INPUT_SIZE, Kind.LRELU, ifm(itemsize=2), ifm()),
    "mixed sizes": (shared.OPERAND_TYPES, Kind.ADD, {}, ifm2(itemsize=2)),
    "mixed signedness": (legality.SIGNEDNESS, Kind.MUL, ifm(signed=0) | ifm2(signed=0), ifm2()),
    "uint16 input": (legality.UNSIGNED, COPY, ifm(itemsize=2, signed=0), PADDED),
    "uint16 sum": (
        legality.UNSIGNED,
        Kind.ADD,
        ofm(itemsize=2) | {"ACTIVATION_MIN": 0},
        ofm(itemsize=2, signed=0),
    ),
    "uint32 sum": (legality.UNSIGNED, Kind.ADD, WIDE, ofm(itemsize=4, signed=0)),
    "negative zero point": (
        legality.UNSIGNED_ZERO_POINT,
        COPY,
        ifm(signed=0) | {"IFM_ZERO_POINT": 255},
        {"IFM_ZERO_POINT": -1},
    ),
    "widening average": (legality.POOL_TYPES, COPY, ofm(itemsize=2), PADDED),
    "widening upscale": (legality.POOL_TYPES, COPY, ofm(itemsize=2), {"IFM_UPSCALE": 1}),
    "max pool to uint8": (legality.POOL_TYPES, Kind.MAX_POOL, {"ACTIVATION_MIN": 0}, ofm(signed=0)),
    "copy into 32 bits": (legality.WIDE_POOL, COPY, ofm(itemsize=2), ofm(itemsize=4)),
    "narrowing SHL": (legality.WIDE_OUTPUT, Kind.SHL, WIDE, ofm(itemsize=2)),
    "narrowing CLZ": (legality.WIDE_OUTPUT, Kind.CLZ, WIDE, ofm()),
    "32-bit MAX": (legality.WIDE_EXTREME, Kind.MAX, {}, WIDE),
    "MIN into 32 bits": (legality.WIDE_EXTREME, Kind.MIN, {}, ofm(itemsize=4)),
    "32-bit ABS": (legality.WIDE_EXTREME, Kind.ABS, {}, WIDE),
    "scaled MAX": (legality.UNIT_SCALE, Kind.MAX, {}, {"OFM_SCALE": 2}),
    "scaled max pool": (legality.UNIT_SCALE, Kind.MAX_POOL, {}, {"OFM_SCALE": 2}),
    "32-bit zero point": (legality.WIDE_INPUT, Kind.ADD, WIDE, {"IFM2_ZERO_POINT": 1}),
    "32-bit scalar": (legality.WIDE_INPUT, Kind.ADD, WIDE, SCALAR),
    "32-bit bricks summed": (
        legality.REDUCE_SUM,
        Kind.REDUCE_SUM,
        SUM | ifm(itemsize=4) | {"IFM_IB_END": 10},
        ifm(itemsize=4, bricks=True),
    ),
    "max pool zero points": (legality.ZERO_POINTS, Kind.MAX_POOL, {}, {"OFM_ZERO_POINT": 1}),
    "MIN zero points": (legality.ZERO_POINTS, Kind.MIN, SCALAR, {"IFM2_ZERO_POINT": 1}),
    "MUL by records": (shared.SCALE_SOURCE, Kind.MUL, {}, ofm(global_scale=0)),
    "CONV without records": (shared.SCALE_SOURCE, Kind.CONV, CONV, ofm()),
    "scaled padded average": (legality.PADDED_AVERAGE, COPY, PADDED, {"OFM_SCALE": 2}),
    "widening": (legality.WIDENING, Kind.MUL, ofm(itemsize=4), {"OFM_SCALE": 2}),
    "wide multiplier": (
        legality.WIDE_MULTIPLIER,
        Kind.REDUCE_SUM,
        SUM | {"ACC_FORMAT": 1, "AB_START": 10, "OFM_SCALE": 65535},
        {"OFM_SCALE": 65536},
    ),
    "wide OPA": (legality.OPERAND_SCALE, Kind.ADD, {"OPA_SCALE": 32768}, {"OPA_SCALE": 32769}),
    "wide 16-bit OPB": (
        legality.OPERAND_SCALE,
        Kind.ADD,
        ifm(itemsize=2) | ifm2(itemsize=2) | {"OPB_SCALE": 32767},
        {"OPB_SCALE": 32768},
    ),
    "OPA above the gain": (
        legality.OPERAND_SCALE,
        Kind.ADD,
        ifm(operand_mode=1) | {"OPA_SCALE": 1 << 19},
        {"OPA_SCALE": (1 << 19) + 1},
    ),
    "32-bit OPB": (legality.WIDE_OPERAND_SCALE, Kind.SUB, WIDE, {"OPB_SCALE": 2}),
    "OPA into 32 bits": (legality.WIDE_OPERAND_SCALE, Kind.SUB, ofm(itemsize=4), {"OPA_SCALE": 2}),
    "rescaled into 32 bits": (
        legality.WIDE_OPERAND_SCALE,
        Kind.ADD,
        ofm(itemsize=4),
        ifm(operand_mode=1),
    ),
    "empty clamp": (shared.CLAMP, COPY, {"ACTIVATION_MIN": 127}, {"ACTIVATION_MAX": 126}),
    "tanh": (legality.BUILT_IN, COPY, {}, {"ACTIVATION": 3}),
    "table types": (legality.TABLE_TYPES, COPY, TABLE, ofm(itemsize=4)),
    "clamped table": (legality.TABLE_CLAMP, COPY, TABLE, {"ACTIVATION_MIN": -127}),
    "other slot": (checker.NO_TABLE, COPY, TABLE, {"ACTIVATION": 17}),
    "past the end": (shadow.BOUNDS, COPY, ofm(ARENA_BYTES - 256), ofm(ARENA_BYTES - 255)),
    "before the start": (shadow.BOUNDS, COPY, ifm(192) | {"IFM_STRIDE_Y": -64}, {"IFM_BASE0": 191}),
    "absent region": (shadow.BOUNDS, COPY, {}, {"IFM_REGION": 2}),
    "weights outside": (shadow.BOUNDS, Kind.CONV, CONV, {"WEIGHT_BASE": 4096}),
    "constants": (checker.READ_ONLY, COPY, {}, {"OFM_REGION": 0, "OFM_BASE0": 0}),
    "unwritten": (checker.UNWRITTEN, COPY, ofm(8192) | ifm(RESULT - 256), ifm(RESULT - 255)),
    "unwritten weights": (
        checker.UNWRITTEN,
        Kind.CONV,
        CONV | {"WEIGHT_REGION": 1},
        {"WEIGHT_BASE": 8192},
    ),
    "shifted in place": (checker.OVERWRITE, Kind.ADD, ofm(0), ofm(16)),
    "over a broadcast": (checker.OVERWRITE, Kind.ADD, ofm(2048), {"IFM2_BROADCAST": 1}),
    "convolution in place": (
        checker.OVERWRITE,
        Kind.CONV,
        CONV | ofm(256, global_scale=0),
        ifm(256),
    ),
    "rows collide": (checker.REPEATED_WRITE, COPY, {}, {"OFM_STRIDE_Y": 63}),
    "brick alignment": (checker.ALIGNMENT, COPY, ifm(16, bricks=True), {"IFM_BASE0": 8}),
    "element alignment": (checker.ALIGNMENT, COPY, ifm(2, itemsize=2), {"IFM_STRIDE_X": 33}),
    "weight alignment": (checker.ALIGNMENT, Kind.CONV, CONV, {"WEIGHT_BASE": 168}),
    "few records": (machine.STREAM_LENGTH, Kind.CONV, CONV, {"SCALE_LENGTH": 144}),
}


@pytest.mark.parametrize("name", REGISTER_FAULTS)
def test_register_fault(name):
    rule, kind, legal, change = REGISTER_FAULTS[name]
    assert rules(LOAD_TABLE, operation(kind, **legal)) == []
    assert rules(LOAD_TABLE, operation(kind, **legal | change)) == [rule]


def after_copy(blockdep, kind=COPY, **changes):
    """Reads what a default copy wrote in four blocks, one for each row."""
    second = ifm(RESULT) | ofm(8192, global_scale=not kind.has_weights) | {"BLOCKDEP": blockdep}
    return operation() + operation(kind, **second | changes)


BACKWARDS = {"IFM_BASE0": RESULT + 192, "IFM_STRIDE_Y": -64}
TWO_ROWS = {"KERNEL_HEIGHT_M1": 1, "IFM_PAD_BOTTOM": 1}
ELSEWHERE = operation(**ofm(8192))
THIN = {"shape": (4, 4, 8), "bricks": True}

# The rule, a legal sequence and a broken one.
SEQUENCE_FAULTS = {
    "reads a DMA's data": (
        hazards.DMA_WAIT,
        dma(0, 8192) + dma_wait() + operation(**ifm(8192)),
        dma(0, 8192) + dma_wait(1) + operation(**ifm(8192)),
    ),
    "overwrites a DMA's source": (
        hazards.DMA_WAIT,
        dma(512, 8192) + operation(**ofm(768)),
        dma(512, 8192) + operation(**ofm(767)),
    ),
    "a later DMA ends the earlier": (
        hazards.DMA_WAIT,
        dma(0, 8192) + dma(0, 9216) + operation(**ifm(8192)),
        dma(0, 9216) + dma(0, 8192) + operation(**ifm(8192)),
    ),
    "table still loading": (
        hazards.DMA_WAIT,
        LOAD_TABLE + operation(**TABLE),
        LOAD_TABLE[:-1] + operation(**TABLE),
    ),
    "DMA reads a result": (
        hazards.KERNEL_WAIT,
        operation() + ELSEWHERE + kernel_wait(1) + dma(RESULT, 9216),
        operation() + ELSEWHERE + dma(RESULT, 9216),
    ),
    "a third kernel ends the first": (
        hazards.KERNEL_WAIT,
        operation() + ELSEWHERE * 2 + dma(RESULT, 9216),
        ELSEWHERE + operation() + ELSEWHERE + dma(RESULT, 9216),
    ),
    "DMA over weights in use": (
        hazards.KERNEL_WAIT,
        operation(Kind.CONV, **CONV | {"WEIGHT_REGION": 1, "WEIGHT_BASE": 512}) + dma(0, 256),
        operation(Kind.CONV, **CONV | {"WEIGHT_REGION": 1, "WEIGHT_BASE": 512}) + dma(0, 512),
    ),
    "weights that the last kernel wrote": (
        hazards.WEIGHT_WAIT,
        operation() + kernel_wait() + WRITTEN_WEIGHTS,
        operation() + WRITTEN_WEIGHTS,
    ),
    "DMA over a table in use": (
        hazards.KERNEL_WAIT,
        LOAD_TABLE + operation(**TABLE) + kernel_wait() + LOAD_TABLE,
        LOAD_TABLE + operation(**TABLE) + LOAD_TABLE,
    ),
    "last block first": (hazards.BLOCKDEP, after_copy(0, **BACKWARDS), after_copy(1, **BACKWARDS)),
    "window reaches ahead": (
        hazards.BLOCKDEP,
        after_copy(2, **TWO_ROWS) + after_copy(3),
        after_copy(3, **TWO_ROWS),
    ),
    "second operand": (
        hazards.BLOCKDEP,
        after_copy(3, Kind.ADD, **ifm(), **ifm2(RESULT)),
        after_copy(3, Kind.ADD, **ifm(), **ifm2(RESULT + 64) | {"IFM2_BROADCAST": 1}),
    ),
    "a wait replaces BLOCKDEP": (
        hazards.BLOCKDEP,
        operation() + kernel_wait() + after_copy(3, **BACKWARDS)[len(operation()) :],
        operation() + kernel_wait(1) + after_copy(3, **BACKWARDS)[len(operation()) :],
    ),
    "spare lanes of a brick": (
        checker.UNWRITTEN,
        operation(**ofm(512, **THIN)) + operation(**ifm(512, **THIN), **ofm(**THIN)),
        operation(**ofm(512, **THIN)) + operation(**ifm(512, bricks=True)),
    ),
    "DMA carries unwritten bytes": (
        checker.UNWRITTEN,
        dma(RESULT - 256, 8192, 512) + dma_wait() + operation(**ifm(8192)),
        dma(RESULT - 240, 8192, 512) + dma_wait() + operation(**ifm(8192)),
    ),
    "DMA alignment": (checker.ALIGNMENT, dma(16, 8192), dma(8, 8192)),
    "DMA length": (checker.ALIGNMENT, dma(0, 8192, 16), dma(0, 8192, 24)),
    "empty DMA": (checker.DMA, dma(0, 8192, 16), dma(0, 8192, 0)),
    "DMA over itself": (checker.OVERWRITE, dma(0, 256), dma(0, 240)),
    "DMA to constants": (checker.READ_ONLY, dma(0, 512), dma(0, 512, region=0)),
    "DMA into buffers": (shadow.BOUNDS, LOAD_TABLE, dma(0, 22 * 1024 - 16, region=TABLE_REGION)),
    "2D DMA": (decoding.UNKNOWN_COMMAND, [], [0x132]),
    "pool mode 3": (decoding.UNKNOWN_COMMAND, [], [registers.command(Opcode.POOL, 3)]),
    "long wait": (decoding.UNKNOWN_COMMAND, dma_wait(1), dma_wait(2)),
    "BLOCKDEP 4": (
        decoding.RESERVED,
        [registers.command(Reg.BLOCKDEP, 3)],
        [registers.command(Reg.BLOCKDEP, 4)],
    ),
    "early STOP": (decoding.ENDING, [], [Opcode.STOP]),
}


@pytest.mark.parametrize("name", SEQUENCE_FAULTS)
def test_sequence_fault(name):
    rule, legal, broken = SEQUENCE_FAULTS[name]
    assert rules(legal) == []
    assert rules(broken) == [rule]


def test_interleaved_accesses_do_not_conflict():
    half = {"IFM_STRIDE_X": 32, "IFM_STRIDE_Y": 128, "OFM_STRIDE_X": 32, "OFM_STRIDE_Y": 128}
    assert rules(operation(**ofm(16) | half), dma(0, 8192, 16)) == []
    assert rules(operation(**ofm(15) | half)) == [checker.OVERWRITE]


def test_small_parts_lose_their_tables():
    small = {"AB_START": 10}
    load = dma(0, 14 * 1024, source_region=0, region=TABLE_REGION) + dma_wait()
    table, plain = operation(**TABLE, **small), operation(**small)
    options = {"target": "ethos-u55-64"}
    assert rules(load, table, plain, kernel_wait(), load, table, **options) == []
    assert rules(load, table, plain, table, **options) == [checker.NO_TABLE]
    assert rules(plain, load, table, **options) == [hazards.KERNEL_WAIT]
    overlapping = operation(**small, BLOCKDEP=1)
    assert rules(load, table, overlapping, **options) == [hazards.TABLE_BLOCKDEP]
    assert rules(LOAD_TABLE, operation(), operation(**TABLE)) == []


def test_u65_runs_two_unaligned_dmas():
    first, second = dma(1, 8193, 7), dma(8193, 9000, 7)
    assert rules(first, dma_wait(), second, target="ethos-u65-256") == []
    assert rules(first, second, target="ethos-u65-256") == [hazards.DMA_WAIT]


def test_ports_and_ending():
    assert rules(operation(), output=((256,), "int8")) == []
    assert rules(operation(), output=((257,), "int8")) == [checker.UNWRITTEN]
    assert rules(operation(), stop=False) == [decoding.ENDING]
    legal = program(operation())
    for rule, change in [
        (checker.SHARED_INPUT, {"inputs": legal.inputs * 2}),
        (shadow.REGION_SIZE, {"arena_bytes": 1 << 40}),
        (checker.MALFORMED, {"payload": legal.stream.payload[:-4]}),
    ]:
        assert [finding.rule for finding in sim.check(altered(legal, **change))] == [rule]


def test_run_names_the_command_and_the_cause():
    with pytest.raises(sim.IllegalStream, match=r"AVERAGE_POOL #1 at word \d+: memory: .* the IFM"):
        sim.run(program(operation(), operation(**ifm(8192))), [input_holding(())])


def broken_rule(words, first, second=(), constants=bytes(4096)):
    with pytest.raises(sim.IllegalStream) as caught:
        sim.run(program(words, constants=constants), [input_holding(first, second)])
    (finding,) = caught.value.findings
    return finding.rule


def filled(value, dtype=np.int32):
    return np.full(SHAPE, value, dtype)


def test_values_whose_result_is_unknown():
    shift_left, shift_right = operation(Kind.SHL, **WIDE), operation(Kind.SHR, **WIDE)
    assert broken_rule(shift_left, filled(1), filled(31)) == arithmetic.SHIFT_OVERFLOW
    assert broken_rule(shift_right, filled(1), filled(32)) == arithmetic.SHIFT_AMOUNT
    assert broken_rule(shift_left, filled(0), filled(-1)) == arithmetic.SHIFT_AMOUNT
    total = operation(Kind.REDUCE_SUM, **SUM, **ifm(itemsize=4), IFM_IB_END=10)
    assert broken_rule(total, filled(1 << 27)) == windows.ACCUMULATOR
    load = dma(0, 22 * 1024, 2048, source_region=0, region=TABLE_REGION) + dma_wait()
    table = operation(**TABLE, **ofm(itemsize=2), ACTIVATION_MIN=-32768)
    steep = np.full(1024, 32767, "<i2").tobytes()
    assert broken_rule(load + table, filled(5, np.int8), (), steep) == arithmetic.TABLE_OVERFLOW


@pytest.mark.parametrize(
    "change",
    [
        {"WEIGHT_LENGTH": 16},
        {"WEIGHT_BASE": 0},
        {"KERNEL_STRIDE": KERNEL_STRIDE.pack(part_kernel=1)},
        {"IFM_DEPTH_M1": 14},
        PADDED,
    ],
    ids=["cut short", "not weights", "other order", "too few inputs", "other kernel"],
)
def test_weights_that_do_not_match(change):
    constants, values = coefficients(np.random.default_rng(0).integers(1, 99, (16, 1, 1, 16)))
    words = operation(Kind.CONV, **values | change)
    assert broken_rule(words, (), (), constants) == machine.WEIGHT_STREAM


def test_records_and_weights_out_of_range():
    constants, values = coefficients(np.ones((16, 1, 1, 16), int), multiplier=65536)
    wide = operation(Kind.CONV, **values, ACC_FORMAT=1, AB_START=10)
    assert broken_rule(wide, (), (), constants) == legality.WIDE_MULTIPLIER
    shifted = CONSTANTS[:9] + bytes([64]) + CONSTANTS[10:]
    assert broken_rule(operation(Kind.CONV, **CONV), (), (), shifted) == decoding.RESERVED
    constants, values = coefficients(np.full((1, 64, 64, 8), 255))
    values |= ifm(shape=(4, 4, 8)) | ofm(shape=(4, 4, 1), global_scale=0) | tall(64)
    heavy = operation(Kind.CONV, **values, KERNEL_WIDTH_M1=63, IFM_PAD_LEFT=63)
    assert broken_rule(heavy, (), (), constants) == machine.WEIGHT_SUM


def test_precautions_hide_no_fatal_finding():
    doubtful = operation(IFM_STRIDE_Y=0)
    both = operation(IFM_STRIDE_Y=0, IFM_BASE0=8192)
    assert rules(both) == [checker.UNWRITTEN]
    with pytest.raises(sim.IllegalStream) as illegal:
        sim.Simulator(program(*[doubtful] * 150, both))
    assert illegal.value.findings[0].rule == checker.UNWRITTEN
