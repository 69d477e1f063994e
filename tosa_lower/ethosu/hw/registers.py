"""Command words: the opcodes, registers and bit fields that all generations share.

A command has its code in the low half and a parameter in the high half. With `HAS_DATA` set a
data word follows, and the register's value is `parameter << 32 | data`.
"""

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from tosa_lower.errors import Error
from tosa_lower.ethosu.hw.kernel import Kind, Rounding

HAS_DATA = 0x4000
STOP_MASK = 0xFFFF
TABLE_REGION = 0x103
"""As a DMA's destination region: the NPU's own memory, which holds the lookup tables."""


class StreamError(Error):
    """The bytes are not a command stream for an Ethos-U."""


class Opcode(IntEnum):
    STOP = 0x000
    IRQ = 0x001
    CONV = 0x002
    DEPTHWISE = 0x003
    POOL = 0x005
    ELEMENTWISE = 0x006
    DMA_START = 0x010
    DMA_WAIT = 0x011
    KERNEL_WAIT = 0x012
    PMU_MASK = 0x013


class Reg(IntEnum):
    """`_M1` registers hold the value minus one."""

    IFM_PAD_TOP = 0x100
    IFM_PAD_LEFT = 0x101
    IFM_PAD_RIGHT = 0x102
    IFM_PAD_BOTTOM = 0x103
    IFM_DEPTH_M1 = 0x104
    IFM_PRECISION = 0x105
    IFM_UPSCALE = 0x107
    IFM_ZERO_POINT = 0x109
    IFM_WIDTH0_M1 = 0x10A
    IFM_HEIGHT0_M1 = 0x10B
    IFM_HEIGHT1_M1 = 0x10C
    IFM_REGION = 0x10F
    OFM_WIDTH_M1 = 0x111
    OFM_HEIGHT_M1 = 0x112
    OFM_DEPTH_M1 = 0x113
    OFM_PRECISION = 0x114
    OFM_BLK_WIDTH_M1 = 0x115
    OFM_BLK_HEIGHT_M1 = 0x116
    OFM_BLK_DEPTH_M1 = 0x117
    OFM_ZERO_POINT = 0x118
    OFM_WIDTH0_M1 = 0x11A
    OFM_HEIGHT0_M1 = 0x11B
    OFM_HEIGHT1_M1 = 0x11C
    OFM_REGION = 0x11F
    KERNEL_WIDTH_M1 = 0x120
    KERNEL_HEIGHT_M1 = 0x121
    KERNEL_STRIDE = 0x122
    ACC_FORMAT = 0x124
    ACTIVATION = 0x125
    ACTIVATION_MIN = 0x126
    ACTIVATION_MAX = 0x127
    WEIGHT_REGION = 0x128
    SCALE_REGION = 0x129
    BLOCKDEP = 0x12F
    DMA0_SRC_REGION = 0x130
    DMA0_DST_REGION = 0x131
    IFM2_BROADCAST = 0x180
    IFM2_PRECISION = 0x185
    IFM2_ZERO_POINT = 0x189
    IFM2_WIDTH0_M1 = 0x18A
    IFM2_HEIGHT0_M1 = 0x18B
    IFM2_HEIGHT1_M1 = 0x18C
    IFM2_REGION = 0x18F
    IFM_BASE0 = 0x4000
    IFM_BASE1 = 0x4001
    IFM_BASE2 = 0x4002
    IFM_BASE3 = 0x4003
    IFM_STRIDE_X = 0x4004
    IFM_STRIDE_Y = 0x4005
    IFM_STRIDE_C = 0x4006
    OFM_BASE0 = 0x4010
    OFM_BASE1 = 0x4011
    OFM_BASE2 = 0x4012
    OFM_BASE3 = 0x4013
    OFM_STRIDE_X = 0x4014
    OFM_STRIDE_Y = 0x4015
    OFM_STRIDE_C = 0x4016
    WEIGHT_BASE = 0x4020
    WEIGHT_LENGTH = 0x4021
    SCALE_BASE = 0x4022
    SCALE_LENGTH = 0x4023
    OFM_SCALE = 0x4024
    DMA0_SRC = 0x4030
    DMA0_DST = 0x4031
    DMA0_LEN = 0x4032
    IFM2_BASE0 = 0x4080
    IFM2_BASE1 = 0x4081
    IFM2_BASE2 = 0x4082
    IFM2_BASE3 = 0x4083
    IFM2_STRIDE_X = 0x4084
    IFM2_STRIDE_Y = 0x4085
    IFM2_STRIDE_C = 0x4086
    WEIGHT1_BASE = 0x4090
    WEIGHT1_LENGTH = 0x4091


class MapRegisters(NamedTuple):
    """The registers that every feature map has."""

    precision: Reg
    zero_point: Reg
    region: Reg
    width0_m1: Reg
    height0_m1: Reg
    height1_m1: Reg
    base0: Reg
    base1: Reg
    base2: Reg
    base3: Reg
    stride_x: Reg
    stride_y: Reg
    stride_c: Reg


IFM, IFM2, OFM = (
    MapRegisters(*(Reg[f"{prefix}_{field.upper()}"] for field in MapRegisters._fields))
    for prefix in ("IFM", "IFM2", "OFM")
)


_REMEMBERED_WORDS = 64


class Fields:
    """The bit fields of a register. Each lists its bits, the least significant first."""

    def __init__(self, **bits: Sequence[int]) -> None:
        self._bits = bits
        self.mask = sum(1 << bit for field in bits.values() for bit in field)
        self.unpack = lru_cache(_REMEMBERED_WORDS)(self._unpack)

    def pack(self, **values: int) -> int:
        """Fields not named are zero."""
        word = 0
        for name, value in values.items():
            bits = self._bits[name]
            if not 0 <= value < 1 << len(bits):
                raise StreamError(f"{value} does not fit the {len(bits)}-bit field '{name}'")
            for place, bit in enumerate(bits):
                word |= (value >> place & 1) << bit
        return word

    def _unpack(self, word: int) -> Mapping[str, int]:
        return {
            name: sum((word >> bit & 1) << place for place, bit in enumerate(bits))
            for name, bits in self._bits.items()
        }


KERNEL_STRIDE = Fields(
    x_m1=[0, 6], y_m1=[1, 9], part_kernel=[2], dilation_x_m1=[3], dilation_y_m1=[4]
)
_SHARED_WIDTHS: dict[int, Sequence[int]] = {
    2: (Reg.IFM_UPSCALE,),
    3: (IFM.region, IFM2.region, OFM.region, Reg.WEIGHT_REGION, Reg.SCALE_REGION),
    7: (Reg.IFM_PAD_TOP, Reg.IFM_PAD_LEFT),
    8: (Reg.IFM_PAD_RIGHT, Reg.IFM_PAD_BOTTOM),
    20: (Reg.SCALE_LENGTH,),
    32: (Reg.WEIGHT_LENGTH, Reg.WEIGHT1_LENGTH),
}
_SIGNED_NAMES = (
    "ZERO_POINT",
    "_STRIDE_",
    "_STRIDE0",
    "_STRIDE1",
    "ACTIVATION_M",
    "OFFSET",
    "SCALAR",
)


class CommandSet:
    """One generation's encoding of kernel operations, roundings and registers."""

    def __init__(
        self,
        words: Mapping[Kind, int],
        roundings: Sequence[Rounding],
        own_registers: type[IntEnum],
        fields: Mapping[int, Fields],
        widths: Mapping[int, Sequence[int]],
        wait_limits: Mapping[Opcode, int],
        branch: int | None = None,
    ) -> None:
        """`roundings` is in the order of their codes. `widths` lists registers by their bits."""
        self.words, self.roundings = words, roundings
        self.wait_limits, self.branch = wait_limits, branch
        self.kinds = {word: kind for kind, word in words.items()}
        self.registers = {int(reg): reg for reg in (*Reg, *own_registers)}
        self.named = {reg.name: reg for reg in self.registers.values()}
        self.fields = {Reg.KERNEL_STRIDE: KERNEL_STRIDE, **fields}
        self.masks = {code: (1 << (40 if code & HAS_DATA else 16)) - 1 for code in self.registers}
        """The bits of each register that have an established meaning."""
        for bits, narrow in (*_SHARED_WIDTHS.items(), *widths.items()):
            self.masks |= dict.fromkeys(narrow, (1 << bits) - 1)
        self.masks |= {code: each.mask for code, each in self.fields.items()}
        self.signed = {
            reg for name, reg in self.named.items() if any(part in name for part in _SIGNED_NAMES)
        }
        """The registers that take two's complement values."""

    def write(self, code: int, value: int) -> tuple[int, ...]:
        """The one or two words that set a register."""
        mask = self.masks[code]
        if code in self.signed and -mask // 2 <= value < 0:
            value &= mask
        if value & ~mask:
            raise StreamError(f"{value} does not fit the register {self.registers[code].name}")
        if code & HAS_DATA:
            return command(code, value >> 32), value & 0xFFFFFFFF
        return (command(code, value),)


def command(code: int, parameter: int = 0) -> int:
    return parameter << 16 | code


def numbered(opcode: int, *kinds: Kind, first: int = 0) -> dict[Kind, int]:
    """The command words of kinds that an opcode's parameter counts through."""
    return {kind: command(opcode, number) for number, kind in enumerate(kinds, first)}


SHARED_WORDS = {
    **numbered(Opcode.CONV, Kind.CONV),
    **numbered(Opcode.DEPTHWISE, Kind.DEPTHWISE),
    **numbered(Opcode.POOL, Kind.MAX_POOL, Kind.AVERAGE_POOL, Kind.REDUCE_SUM),
    **numbered(Opcode.ELEMENTWISE, Kind.MUL, Kind.ADD, Kind.SUB, Kind.MIN, Kind.MAX),
    **numbered(Opcode.ELEMENTWISE, Kind.LRELU, Kind.ABS, Kind.CLZ, Kind.SHR, Kind.SHL, first=5),
}


def read(words: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Each command's position in words, its code and its unsigned value."""
    remaining = enumerate(words)
    for position, word in remaining:
        value = word >> 16
        if word & HAS_DATA:
            data = next(remaining, None)
            if data is None:
                raise StreamError("the stream ends in the middle of a command")
            value = value << 32 | data[1]
        yield position, word & 0xFFFF, value


def to_signed(value: int, bits: int) -> int:
    return value - (value >> (bits - 1) << bits)
