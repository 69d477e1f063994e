"""Rules that one kernel operation's settings must keep, wherever its data lies."""

import numpy as np

from tosa_lower.errors import Rule
from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.kernel import Kernel, Kind, Rounding
from tosa_lower.ethosu.hw.u55 import blocks
from tosa_lower.ethosu.hw.u55.config import U55Config
from tosa_lower.ethosu.hw.u55.limits import LIMITS, OPERAND_FACTOR, OPERAND_SHIFT, OUTPUT_BANKS
from tosa_lower.ethosu.hw.u55.registers import OperandMode
from tosa_lower.ethosu.sim import rules
from tosa_lower.ethosu.sim.findings import Precaution
from tosa_lower.ethosu.sim.rules import CLAMP, INPUT_SIZE, KERNEL_SIZE, OPERAND_TYPES, SCALE_SOURCE
from tosa_lower.ethosu.sim.u55.settings import U55Settings

_UNSCALED = (Kind.MAX_POOL, Kind.MIN, Kind.MAX, Kind.CLZ, Kind.SHR, Kind.SHL)

CORES = Rule("registers", "PARALLEL_MODE must enable exactly the cores that the NPU has")
BLOCK_SHAPE = Rule(
    "block",
    "a block must be whole micro-blocks, and whole bricks deep if it splits the depth",
)
SHRAM_LAYOUT = Rule("SHRAM", "the input and accumulator buffers must hold two blocks each")
SIGNEDNESS = Precaution("types", "both operands must be signed, or both unsigned")
UNSIGNED = Precaution("types", "only a 1x1 copy takes or gives uint16, and nothing uint32")
UNSIGNED_ZERO_POINT = Precaution("types", "an unsigned map's zero point must be one of its values")
POOL_TYPES = Precaution("types", "a pool must keep its type, unless it is a 1x1 copy")
WIDE_POOL = Precaution("types", "a pool reaches a 32-bit OFM only through a table")
WIDE_OUTPUT = Precaution("types", "CLZ and SHL give 32 bits")
WIDE_EXTREME = Precaution("types", "MIN, MAX and ABS take and give 8 or 16 bits")
WIDE_INPUT = Rule("types", "a 32-bit input must be in memory and have zero point 0")
PADDING = Rule("window", f"padding after the map must be at most {limits.PAD_AFTER}")
REDUCE_SUM = Rule(
    "types",
    "a reduce-sum has one output channel, and needs NHWC on two cores; "
    "a 32-bit one needs NHWC and 32-bit accumulators",
)
ZERO_POINTS = Rule("scaling", "a minimum or maximum must keep one zero point throughout")
PADDED_AVERAGE = Rule("scaling", "a padded average cannot be scaled or truncated")
WIDENING = Rule("scaling", "narrow operands reach a 32-bit OFM only with a multiplier of 1")
WIDE_MULTIPLIER = Rule(
    "scaling", f"a 40-bit accumulator takes multipliers of {LIMITS.multiplier_bits[1]} bits"
)
UNIT_SCALE = Rule("scaling", "a minimum, a maximum, a shift or CLZ cannot be scaled")
WIDE_OPERAND_SCALE = Precaution("scaling", "ADD and SUB cannot scale operands from or into 32 bits")
OPERAND_SCALE = Precaution(
    "scaling",
    f"ADD and SUB take factors up to {OPERAND_FACTOR[1]} for 8 bits and "
    f"{OPERAND_FACTOR[2]} for 16, or one scale no larger than the other operand's gain",
)
BUILT_IN = Rule("output", "the activation must be none or a table; other values are unpublished")
TABLE_TYPES = Rule("output", "a table maps 8 bits to 8, int8 to 32 bits, or int16 to int16")
TABLE_CLAMP = Rule("output", "a table cannot follow a raised ACTIVATION_MIN")


def check_settings(architecture: U55Config, settings: U55Settings) -> None:
    """Raises the first broken rule."""
    rules.check_size(settings)
    CORES.require(settings.cores == architecture.cores, settings.cores)
    _check_types(architecture, settings)
    _check_window(settings)
    _check_shram(architecture, settings)
    _check_scaling(settings)
    _check_output(settings)


def check_precautions(settings: U55Settings) -> None:
    _check_signedness(settings)
    _check_result_type(settings)
    _check_operand_scales(settings)


def is_copy(kernel: Kernel) -> bool:
    """A 1x1 average pool, which is how a map is copied, requantised or looked up."""
    pointwise = kernel.size == kernel.stride == (1, 1) and not kernel.upscale
    return kernel.kind is Kind.AVERAGE_POOL and pointwise


def _check_types(architecture: U55Config, settings: U55Settings) -> None:
    kernel, ifm, ifm2 = settings.kernel, settings.ifm, settings.ifm2
    kind, wide = kernel.kind, ifm.dtype.itemsize == 4
    if kind in (Kind.CLZ, Kind.SHL, Kind.SHR):
        INPUT_SIZE.require(wide, ifm.dtype)
    elif kind is Kind.LRELU:
        INPUT_SIZE.require(ifm.dtype.itemsize == 2, ifm.dtype)
    elif not kind.is_elementwise and kind is not Kind.REDUCE_SUM:
        INPUT_SIZE.require(not wide, ifm.dtype)
    if ifm2:
        same_size = ifm.dtype.itemsize == ifm2.dtype.itemsize
        OPERAND_TYPES.require(same_size, f"{ifm.dtype} with {ifm2.dtype}")
    if wide:
        WIDE_INPUT.require(settings.operands.scalar is None, "a scalar")
        for form in filter(None, (ifm, ifm2)):
            WIDE_INPUT.require(form.zero_point == 0, f"zero point {form.zero_point}")
    if kind is Kind.REDUCE_SUM:
        REDUCE_SUM.require(kernel.ofm.shape[2] == 1, f"{kernel.ofm.shape[2]} channels")
        REDUCE_SUM.require(not (ifm.bricks and (wide or architecture.cores > 1)), "NHCWB16")
        REDUCE_SUM.require(not (wide and kernel.wide_accumulator), "40-bit accumulators")


def _check_signedness(settings: U55Settings) -> None:
    kernel, ifm, ifm2 = settings.kernel, settings.ifm, settings.ifm2
    if ifm2:
        SIGNEDNESS.require(ifm.dtype == ifm2.dtype, f"{ifm.dtype} with {ifm2.dtype}")
    for form in filter(None, (ifm, ifm2, settings.ofm)):
        if form.dtype.kind == "u":
            size = form.dtype.itemsize
            UNSIGNED.require(size == 1 or (size == 2 and is_copy(kernel)), form.dtype)
            UNSIGNED_ZERO_POINT.require(form.zero_point >> 8 * size == 0, form.zero_point)


def _check_result_type(settings: U55Settings) -> None:
    kernel, ofm, output = settings.kernel, settings.ofm, settings.output
    if kernel.kind in (Kind.MAX_POOL, Kind.AVERAGE_POOL):
        WIDE_POOL.require(ofm.dtype.itemsize < 4 or kernel.table)
        keeps = settings.ifm.dtype == output.range
        POOL_TYPES.require(keeps or is_copy(kernel), f"{settings.ifm.dtype} to {output.range}")
    elif kernel.kind in (Kind.CLZ, Kind.SHL):
        WIDE_OUTPUT.require(output.range.itemsize == 4, output.range)
    elif kernel.kind in (Kind.MIN, Kind.MAX, Kind.ABS):
        for dtype in (settings.ifm.dtype, output.range):
            WIDE_EXTREME.require(dtype.itemsize < 4, dtype)


def _check_window(settings: U55Settings) -> None:
    rules.check_window(settings)
    PADDING.require(max(settings.window.after) <= limits.PAD_AFTER, settings.window.after)
    kind, (height, width) = settings.kernel.kind, settings.window.size
    if kind.is_elementwise or kind.has_weights:
        return
    fits = height <= limits.POOL_HEIGHT and height * width <= limits.POOL_AREA
    if kind is Kind.AVERAGE_POOL and settings.window.is_padded:
        fits = max(height, width) <= limits.AVERAGE
    elif kind is Kind.REDUCE_SUM:
        fits = height == width == 1
    KERNEL_SIZE.require(fits, f"{height}x{width}")


def _check_shram(architecture: U55Config, settings: U55Settings) -> None:
    kernel, block, shram = settings.kernel, settings.block, settings.shram
    BLOCK_SHAPE.require(blocks.has_legal_shape(architecture, kernel, block), tuple(block))

    def require_room(name: str, start: int, stop: int, banks: int) -> None:
        found = f"{stop - start} banks for {name}, which needs {banks}"
        SHRAM_LAYOUT.require(stop - start >= banks, found)

    inputs = blocks.ifm_banks(architecture, kernel, block)
    if shram.ifm2_ib_start is None:
        require_room("the IFM", OUTPUT_BANKS, shram.ib_end, inputs)
    else:
        require_room("the IFM", OUTPUT_BANKS, shram.ifm2_ib_start, inputs)
        require_room("IFM2", shram.ifm2_ib_start, shram.ib_end, inputs)
    overlap = f"IB_END {shram.ib_end} above AB_START {shram.ab_start}"
    SHRAM_LAYOUT.require(shram.ib_end <= shram.ab_start, overlap)
    sums = (
        0 if kernel.kind.is_elementwise else blocks.accumulator_banks(architecture, kernel, block)
    )
    top = blocks.top_bank(architecture, kernel.table)
    require_room("the accumulator buffer", shram.ab_start, top, sums)


def _check_scaling(settings: U55Settings) -> None:
    kernel, scale = settings.kernel, settings.output.scale
    kind = kernel.kind
    if kind in (Kind.MAX_POOL, Kind.MIN, Kind.MAX):
        forms = [settings.ifm, settings.ifm2, settings.ofm if settings.output.clamp else None]
        zero_points = [form.zero_point for form in forms if form]
        ZERO_POINTS.require(len(set(zero_points)) == 1, zero_points)
    if kind.has_weights:
        SCALE_SOURCE.require(scale is None, "OFM_SCALE instead of records")
    elif kind is not Kind.AVERAGE_POOL and kind not in _UNSCALED:
        SCALE_SOURCE.require(scale is not None, "records instead of OFM_SCALE")
    if kind is Kind.AVERAGE_POOL and settings.window.is_padded:
        PADDED_AVERAGE.require(scale in (None, (1, 0)), scale)
        PADDED_AVERAGE.require(settings.output.rounding != Rounding.TRUNCATE, "truncation")
    if scale is None:
        return
    if kind in _UNSCALED:
        UNIT_SCALE.require(scale.multiplier == 1 << scale.shift, scale)
    if kernel.wide_accumulator:
        WIDE_MULTIPLIER.require(scale.multiplier >> LIMITS.multiplier_bits[1] == 0, scale)
    if kind.is_elementwise and kernel.ifm.itemsize < kernel.ofm.itemsize == 4:
        WIDENING.require(scale.multiplier == 1, scale)


def _check_operand_scales(settings: U55Settings) -> None:
    operands, itemsize = settings.operands, settings.ifm.dtype.itemsize
    factors = (operands.opa.multiplier, operands.opb)
    if 4 in (itemsize, settings.ofm.dtype.itemsize):
        unscaled = operands.mode == OperandMode.MULTIPLY_BOTH and factors == (1, 1)
        WIDE_OPERAND_SCALE.require(unscaled, f"mode {operands.mode} with factors {factors}")
    elif operands.mode == OperandMode.MULTIPLY_BOTH:
        OPERAND_SCALE.require(max(factors) <= OPERAND_FACTOR[itemsize], factors)
    else:
        gain = 1 << OPERAND_SHIFT[itemsize] - 1
        OPERAND_SCALE.require(operands.opa.multiplier <= gain << operands.opa.shift, operands.opa)


def _check_output(settings: U55Settings) -> None:
    output, dtype = settings.output, settings.ofm.dtype
    held, allowed = np.iinfo(dtype), np.iinfo(output.range)
    if output.clamp:
        low = max(output.clamp[0], allowed.min, held.min)
        CLAMP.require(low <= min(output.clamp[1], allowed.max, held.max), output.clamp)
    if output.table_slot is None:
        BUILT_IN.require(output.function == 0, f"function {output.function}")
        return
    types = (output.range.name, dtype.name)
    known = types[0] == types[1] in ("int8", "uint8", "int16") or types == ("int8", "int32")
    TABLE_TYPES.require(known, f"{types[0]} to {types[1]}")
    TABLE_CLAMP.require(output.clamp and output.clamp[0] <= allowed.min, output.clamp)
