"""What the registers say about a kernel operation, apart from its addresses."""

from typing import Any, NamedTuple

import numpy as np

from tosa_lower.base.frozen import frozen
from tosa_lower.ethosu.hw.kernel import FeatureMap, Hwc, Kernel, Kind, Rounding
from tosa_lower.ethosu.hw.registers import IFM, IFM2, OFM, MapRegisters, Reg
from tosa_lower.ethosu.hw.u55 import registers
from tosa_lower.ethosu.hw.u55.config import U55Config
from tosa_lower.ethosu.hw.u55.registers import OperandMode, Range, U55Reg
from tosa_lower.ethosu.sim.decoding import RESERVED, Registers, feature_map
from tosa_lower.ethosu.sim.maps import Format
from tosa_lower.ethosu.sim.steps import KernelSettings
from tosa_lower.ethosu.sim.windows import SlidingWindow

_RANGE_TYPES = {Range.UINT8: "u1", Range.INT8: "i1", Range.INT16: "i2"}
_Pair = tuple[int, int]


class U55Scale(NamedTuple):
    multiplier: int
    shift: int


class Operands(NamedTuple):
    """How an elementwise operation prepares its inputs."""

    swapped: bool = False
    scalar: int | None = None
    """Less its zero point."""
    mode: int = 0
    rounding: Rounding = Rounding.DOUBLE
    opa: U55Scale = U55Scale(1, 0)
    opb: int = 1


class U55Output(NamedTuple):
    rounding: Rounding
    scale: U55Scale | None
    """None where records scale the result, or nothing does."""
    range: np.dtype[Any]
    clamp: _Pair | None
    """None for a 32-bit range, which takes no zero point either."""
    function: int

    @property
    def table_slot(self) -> int | None:
        slot = self.function - registers.TABLE_ACTIVATION
        return slot if slot >= 0 else None


class Shram(NamedTuple):
    ib_end: int
    ifm2_ib_start: int | None
    ab_start: int


@frozen(eq=False)
class U55Settings(KernelSettings):
    kernel: Kernel
    ifm: Format
    ifm2: Format | None
    """Has an empty shape if the operand is a scalar."""
    ofm: Format
    operands: Operands
    output: U55Output
    shram: Shram
    cores: int
    uses_records: bool


def decode(architecture: U55Config, kind: Kind, regs: Registers) -> U55Settings:
    shape = regs.ofm_shape()
    ofm = _format(regs, OFM, shape)
    kernel, window = _geometry(regs, kind, ofm)
    ifm = _format(regs, IFM, kernel.ifm.shape)
    ifm2, operands = _second_operand(regs, kind, shape) if kind.is_binary else (None, Operands())
    in_memory = ifm2 if operands.scalar is None else None
    output = _output(regs, kind, ofm)
    kernel = kernel._replace(
        ifm=feature_map(ifm),
        ifm2=in_memory and feature_map(in_memory),
        table=output.table_slot is not None,
        rescales_operand=operands.mode != 0,
    )
    pools_by_records = kind is Kind.AVERAGE_POOL and output.scale is None and not window.is_padded
    uses_records = kind.has_weights or pools_by_records
    second_start = regs[U55Reg.IFM2_IB_START] if in_memory else None
    parallel = (
        regs[U55Reg.PARALLEL_MODE] if architecture.cores > 1 else regs.get(U55Reg.PARALLEL_MODE, 0)
    )
    return U55Settings(
        kernel=_with_streams(architecture, regs, kernel, uses_records),
        block=regs.block(),
        ifm=ifm,
        ifm2=ifm2,
        ofm=ofm,
        window=window,
        operands=operands,
        output=output,
        shram=Shram(regs[U55Reg.IFM_IB_END], second_start, regs[U55Reg.AB_START]),
        blockdep=regs[Reg.BLOCKDEP],
        cores=parallel + 1,
        uses_records=uses_records,
    )


def _format(regs: Registers, names: MapRegisters, shape: Hwc) -> Format:
    size = regs.fields(names.precision)["size"]
    RESERVED.require(size < 3, f"element size 3 in {names.precision.name}")
    return regs.format(names, shape, in_memory=any(shape))


def _geometry(regs: Registers, kind: Kind, ofm: Format) -> tuple[Kernel, SlidingWindow]:
    """The kernel, with only the shape of its IFM filled in."""
    kernel = Kernel(kind, FeatureMap(ofm.shape), feature_map(ofm), upscale=regs.upscale())
    if kind.is_elementwise:
        return kernel, SlidingWindow(ofm.shape[:2], upscale=kernel.upscale)
    window = regs.window(ofm.shape)
    depth = regs[Reg.IFM_DEPTH_M1] + 1 if kind.sums_depth else ofm.shape[2]
    kernel = kernel._replace(
        ifm=FeatureMap((*window.stored, depth)),
        size=window.size,
        stride=window.stride,
        dilation=window.dilation,
        part_kernel=bool(regs.fields(Reg.KERNEL_STRIDE)["part_kernel"]) and kind is Kind.CONV,
        wide_accumulator=bool(regs[Reg.ACC_FORMAT]),
    )
    return kernel, window


def _second_operand(regs: Registers, kind: Kind, shape: Hwc) -> tuple[Format, Operands]:
    fields = regs.fields(Reg.IFM2_BROADCAST)
    operands = Operands(swapped=bool(fields["swapped"]))
    if fields["scalar"]:
        ifm2 = _format(regs, IFM2, (0, 0, 0))
        scalar = regs.number(U55Reg.IFM2_SCALAR, ifm2.dtype.kind == "i")
        operands = operands._replace(scalar=scalar - ifm2.zero_point)
    else:
        axes = zip(("height", "width", "depth"), shape, strict=True)
        height, width, depth = (1 if fields[axis] else size for axis, size in axes)
        ifm2 = _format(regs, IFM2, (height, width, depth))
    if kind in (Kind.ADD, Kind.SUB):
        precision = regs.fields(Reg.IFM_PRECISION)
        mode, rounding = precision["operand_mode"], regs.rounding(precision["rounding"])
        RESERVED.require(mode <= max(OperandMode), f"operand scale mode {mode}")
        opa = U55Scale(**regs.fields(U55Reg.OPA_SCALE))
        opb = 1 if mode else regs[U55Reg.OPB_SCALE]
        operands = operands._replace(mode=mode, rounding=rounding, opa=opa, opb=opb)
    return ifm2, operands


def _output(regs: Registers, kind: Kind, ofm: Format) -> U55Output:
    precision, activation = regs.fields(Reg.OFM_PRECISION), regs.fields(Reg.ACTIVATION)
    rounding, forced = regs.rounding(precision["rounding"]), activation["range"]
    RESERVED.require(forced in tuple(Range), f"activation range {forced}")
    dtype = np.dtype(_RANGE_TYPES[Range(forced)]) if forced else ofm.dtype
    scale = clamp = None
    if precision["global_scale"]:
        scale = U55Scale(**regs.fields(Reg.OFM_SCALE))
    if dtype.itemsize < 4:
        signed = ofm.dtype.kind == "i"
        clamp = (regs.number(Reg.ACTIVATION_MIN, signed), regs.number(Reg.ACTIVATION_MAX, signed))
    return U55Output(rounding, scale, dtype, clamp, activation["function"])


def _with_streams(
    architecture: U55Config, regs: Registers, kernel: Kernel, uses_records: bool
) -> Kernel:
    cores = architecture.cores
    if kernel.kind.has_weights:
        nbytes = sum(regs[length] for _, length in registers.WEIGHT_STREAMS[:cores])
        kernel = kernel._replace(weight_bytes=nbytes, weight_region=regs[Reg.WEIGHT_REGION])
    if uses_records:
        nbytes = sum(regs[length] for _, length in registers.SCALE_STREAMS[:cores])
        kernel = kernel._replace(record_bytes=nbytes, record_region=regs[Reg.SCALE_REGION])
    return kernel
