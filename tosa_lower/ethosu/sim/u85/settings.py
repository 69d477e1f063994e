"""What the registers say about a kernel operation, apart from its addresses."""

from typing import NamedTuple

from tosa_lower.base.frozen import frozen
from tosa_lower.base.window import Sampling
from tosa_lower.ethosu.hw.kernel import (
    AxisOrder,
    FeatureMap,
    Hwc,
    Kernel,
    Kind,
    Reverse,
    Rounding,
    Start,
)
from tosa_lower.ethosu.hw.registers import IFM, IFM2, OFM, MapRegisters, Reg
from tosa_lower.ethosu.hw.u85 import registers
from tosa_lower.ethosu.hw.u85.config import U85Config
from tosa_lower.ethosu.hw.u85.registers import ActivationFunction, StorageMode, U85Reg
from tosa_lower.ethosu.sim.decoding import RESERVED, Registers, feature_map
from tosa_lower.ethosu.sim.maps import Format
from tosa_lower.ethosu.sim.steps import KernelSettings
from tosa_lower.ethosu.sim.windows import SlidingWindow


class U85Scale(NamedTuple):
    multiplier: int = 1
    shift: int = 0
    headroom: int = 0
    rounding: Rounding = Rounding.DOUBLE

    @property
    def is_unit(self) -> bool:
        return self.multiplier == 1 << self.shift


class Place(NamedTuple):
    """An input or the output of an operation."""

    format: Format
    storage: StorageMode
    buffer: int | None = None
    """The chaining buffer."""
    scalar: int | None = None
    scale: U85Scale = U85Scale()

    @property
    def in_memory(self) -> bool:
        return self.storage in (StorageMode.TILES, StorageMode.ROW_TILES)


class U85Output(NamedTuple):
    scale: U85Scale
    """With records, only its rounding counts."""
    uses_records: bool
    clamp: tuple[int, int] | None
    function: ActivationFunction
    table_number: int


@frozen(eq=False)
class U85Settings(KernelSettings):
    kernel: Kernel
    ifm: Place | None
    ifm2: Place | None
    ofm: Place
    """Has the stored shape."""
    output: U85Output
    keeps_sums: bool
    """ACC_FORMAT's "no output"."""
    negative_slope: U85Scale
    """What LRELU applies below zero."""

    @property
    def inputs(self) -> list[Place]:
        return [place for place in (self.ifm, self.ifm2) if place]


def decode(architecture: U85Config, kind: Kind, regs: Registers) -> U85Settings:
    shape, sums = regs.ofm_shape(), regs.fields(Reg.ACC_FORMAT)
    RESERVED.require(sums["start"] <= max(Start), f"accumulator input {sums['start']}")
    start = Start(sums["start"])
    window = (
        regs.window(shape) if kind.accumulates else SlidingWindow(shape[:2], upscale=regs.upscale())
    )
    ifm, ifm2 = _inputs(regs, kind, shape, window, start)
    ofm, transpose, reverse = _ofm(regs, shape)
    output = _output(regs, ofm.format)
    in_memory = [feature_map(place.format) for place in (ifm, ifm2) if place and place.in_memory]
    if not (ifm and ifm.in_memory) and not (kind.is_elementwise and in_memory):
        in_memory.insert(0, FeatureMap((1, 1, 1), ifm.format.dtype.itemsize if ifm else 1))
    kernel = Kernel(
        kind,
        ifm=in_memory[0],
        ifm2=in_memory[1] if len(in_memory) > 1 else None,
        ofm=feature_map(ofm.format)._replace(shape=shape),
        micro_block=_micro_block(architecture, sums["micro_block"]),
        size=window.size,
        stride=window.stride,
        dilation=window.dilation,
        upscale=window.upscale,
        part_kernel=kind is Kind.CONV and bool(regs.fields(Reg.KERNEL_STRIDE)["part_kernel"]),
        wide_accumulator=kind.accumulates and bool(sums["wide"]),
        start=start,
        has_output=ofm.storage is not StorageMode.NONE,
        transpose=transpose,
        reverse=reverse,
        sampling=_sampling(regs) if kind.is_resize else (),
    )
    return U85Settings(
        kernel=_with_streams(architecture, regs, kernel, output.uses_records),
        block=regs.block(),
        window=window,
        blockdep=regs[Reg.BLOCKDEP],
        ifm=ifm,
        ifm2=ifm2,
        ofm=ofm,
        output=output,
        keeps_sums=bool(sums["no_output"]),
        negative_slope=_scale(regs, U85Reg.IFM2_SCALE) if kind is Kind.LRELU else U85Scale(),
    )


def _micro_block(architecture: U85Config, number: int) -> Hwc:
    area = registers.MICRO_BLOCKS[number : number + 1]
    for each in architecture.micro_blocks:
        if each[:2] in area:
            return each
    raise RESERVED.broken(f"micro-block {number}, which the {architecture.name} lacks")


def _scale(regs: Registers, code: int) -> U85Scale:
    fields = regs.fields(code)
    rounding = regs.rounding(fields["rounding"])
    return U85Scale(fields["multiplier"], fields["shift"], fields["headroom"], rounding)


def _place(regs: Registers, names: MapRegisters, shape: Hwc) -> Place:
    storage = StorageMode(regs.fields(names.precision)["storage"])
    form = regs.format(names, shape, in_memory=storage <= StorageMode.ROW_TILES)
    return Place(form, storage, regs[names.region] if storage is StorageMode.CHAINED else None)


def _inputs(
    regs: Registers, kind: Kind, shape: Hwc, window: SlidingWindow, start: Start
) -> tuple[Place | None, Place | None]:
    if kind.is_elementwise:
        first = _operand(regs, IFM, U85Reg.IFM_BROADCAST, U85Reg.IFM_SCALE, shape)
        if not kind.is_binary:
            return first, None
        return first, _operand(regs, IFM2, Reg.IFM2_BROADCAST, U85Reg.IFM2_SCALE, shape)
    if kind.is_resize:
        RESERVED.require(regs[IFM2.zero_point] == 0, "an IFM2 zero point in a RESIZE")
        size = (regs[Reg.KERNEL_HEIGHT_M1] + 1, regs[Reg.KERNEL_WIDTH_M1] + 1)
        return _place(regs, IFM, (*size, shape[2])), None
    depth = regs[Reg.IFM_DEPTH_M1] + 1 if kind.sums_depth else shape[2]
    ifm = None if kind is Kind.NULL_POOL else _place(regs, IFM, (*window.stored, depth))
    if kind is Kind.MATMUL:
        return ifm, _place(regs, IFM2, (1, shape[2], depth))
    return ifm, _place(regs, IFM2, shape) if start is Start.IFM2 else None


def _operand(regs: Registers, names: MapRegisters, broadcast: int, scale: int, shape: Hwc) -> Place:
    fields = regs.fields(broadcast)
    axes = zip(("height", "width", "depth"), shape, strict=True)
    height, width, depth = (1 if fields[axis] else size for axis, size in axes)
    place = _place(regs, names, (height, width, depth))._replace(scale=_scale(regs, scale))
    is_scalar = place.storage is StorageMode.NONE
    agrees = (
        regs[broadcast] == registers.BROADCAST.pack(scalar=1) if is_scalar else not fields["scalar"]
    )
    RESERVED.require(
        agrees,
        f"broadcast {regs[broadcast]} with storage {place.storage.name}",
    )
    return place._replace(scalar=regs.number(U85Reg.OP_SCALAR)) if is_scalar else place


def _ofm(regs: Registers, shape: Hwc) -> tuple[Place, AxisOrder, Reverse]:
    fields = regs.fields(Reg.OFM_PRECISION)
    RESERVED.require(fields["transpose"] in tuple(AxisOrder), f"transpose {fields['transpose']}")
    transpose = AxisOrder(fields["transpose"])
    height, width, depth = (shape[axis] for axis in transpose.axes)
    return _place(regs, OFM, (height, width, depth)), transpose, Reverse(fields["reverse"])


def _output(regs: Registers, ofm: Format) -> U85Output:
    scale, activation = _scale(regs, Reg.OFM_SCALE), regs.fields(Reg.ACTIVATION)
    function = activation["function"]
    RESERVED.require(function in tuple(ActivationFunction), f"activation function {function}")
    clamp = None
    if not activation["no_clamp"]:
        signed = ofm.dtype.kind == "i"
        clamp = (regs.number(Reg.ACTIVATION_MIN, signed), regs.number(Reg.ACTIVATION_MAX, signed))
    uses_records = not regs.fields(Reg.OFM_PRECISION)["global_scale"]
    return U85Output(scale, uses_records, clamp, ActivationFunction(function), activation["table"])


def _sampling(regs: Registers) -> tuple[Sampling, ...]:
    axes = []
    for axis, side in zip("YX", regs.block()[:2], strict=True):
        unit = regs[U85Reg[f"RESIZE_{axis}_SCALE_N_M1"]] + 1
        fields = regs.fields(U85Reg[f"RESIZE_{axis}_STEP"])
        step = fields["whole"] * unit + fields["rest"]
        across_block = (fields["block_whole"], fields["block_rest"])
        agrees = fields["rest"] < unit and across_block == divmod((side - 1) * step, unit)
        RESERVED.require(step and agrees, f"a RESIZE_{axis}_STEP that does not suit the block")
        axes.append(Sampling(unit, step, regs.number(U85Reg[f"RESIZE_{axis}_OFFSET"])))
    return tuple(axes)


def weight_streams(architecture: U85Config, kernel: Kernel) -> tuple[tuple[int, int], ...]:
    count = 1 if kernel.fast else architecture.decoders
    return registers.WEIGHT_STREAMS[: count * kernel.kind.has_weights]


def _with_streams(
    architecture: U85Config, regs: Registers, kernel: Kernel, uses_records: bool
) -> Kernel:
    if kernel.kind.has_weights or kernel.kind is Kind.MATMUL:
        fields = regs.fields(U85Reg.WEIGHT_FORMAT)
        kernel = kernel._replace(fast=bool(fields["fast"]), sparse=bool(fields["sparse"]))
    if streams := weight_streams(architecture, kernel):
        nbytes = sum(regs[length] for _, length in streams)
        kernel = kernel._replace(weight_bytes=nbytes, weight_region=regs[Reg.WEIGHT_REGION])
    if uses_records:
        nbytes, region = regs[Reg.SCALE_LENGTH], regs[Reg.SCALE_REGION]
        kernel = kernel._replace(record_bytes=nbytes, record_region=region)
    return kernel
