"""Reading the registers that all generations have: those of feature maps and of the window."""

from collections.abc import Iterable, Mapping

import numpy as np

from tosa_lower.errors import Rule
from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.blocks import BlockShape
from tosa_lower.ethosu.hw.kernel import FeatureMap, Hwc, Rounding, Upscale
from tosa_lower.ethosu.hw.registers import CommandSet, MapRegisters, Reg, to_signed
from tosa_lower.ethosu.sim.maps import ByteRange, Format, MapTile, TiledMap
from tosa_lower.ethosu.sim.windows import SlidingWindow

UNSET = Rule("registers", "a register must be set before an operation uses it")
RESERVED = Rule("registers", "a field must hold a value whose meaning is established")
EMPTY_IFM = Rule("window", "an operation must read at least one pixel")
UNKNOWN_COMMAND = Rule("commands", "a command must be one whose meaning is established")
ENDING = Rule("commands", "a stream must end with its only STOP")

_ADDRESSING = ("BASE", "WIDTH0", "HEIGHT0", "HEIGHT1", "DMA0")


def setting_codes(commands: CommandSet) -> list[int]:
    """The registers that say more about a kernel operation than where its data lies."""
    named = commands.named.items()
    return [reg for name, reg in named if not any(part in name for part in _ADDRESSING)]


class Registers(dict[int, int]):
    """Unsigned values by code."""

    def __init__(self, commands: CommandSet) -> None:
        self._commands = commands
        self.fresh: set[int] = set()
        """Those written since this was last cleared."""

    def __missing__(self, code: int) -> int:
        raise UNSET.broken(self._commands.registers[code].name)

    def write(self, code: int, value: int) -> None:
        if value & ~self._commands.masks[code]:
            raise RESERVED.broken(f"{value:#x} in {self._commands.registers[code].name}")
        self[code] = value
        self.fresh.add(code)

    def forget(self, codes: Iterable[int]) -> None:
        for code in codes:
            self.pop(code, None)

    def fields(self, code: int) -> Mapping[str, int]:
        return self._commands.fields[code].unpack(self[code])

    def number(self, code: int, signed: bool = True) -> int:
        bits = self._commands.masks[code].bit_length()
        return to_signed(self[code], bits) if signed else self[code]

    def stream(self, region: int, base: int, length: int) -> ByteRange:
        return ByteRange(region, self[base] if self[length] else 0, self[length])

    def ofm_shape(self) -> Hwc:
        return self[Reg.OFM_HEIGHT_M1] + 1, self[Reg.OFM_WIDTH_M1] + 1, self[Reg.OFM_DEPTH_M1] + 1

    def block(self) -> BlockShape:
        sides = (Reg.OFM_BLK_HEIGHT_M1, Reg.OFM_BLK_WIDTH_M1, Reg.OFM_BLK_DEPTH_M1)
        return BlockShape(*(self[side] + 1 for side in sides))

    def format(self, names: MapRegisters, shape: Hwc, in_memory: bool = True) -> Format:
        precision = self.fields(names.precision)
        signed, bricks = bool(precision["signed"]), bool(precision["bricks"])
        itemsize = 1 << precision["size"]
        dtype = np.dtype(f"<{'i' if signed else 'u'}{itemsize}")
        zero_point = self.number(names.zero_point, signed)
        if not in_memory:
            return Format(0, shape, dtype, zero_point, bricks, (0, 0, 0))
        row = self.number(names.stride_y)
        inner = self.number(names.stride_c if bricks else names.stride_x)
        strides = (row, limits.BRICK * itemsize, inner) if bricks else (row, inner, itemsize)
        return Format(self[names.region], shape, dtype, zero_point, bricks, strides)

    def map(self, names: MapRegisters, form: Format) -> TiledMap:
        """In up to two columns of two tiles."""
        height, width, _ = form.shape
        split = min(width, self[names.width0_m1] + 1)
        tiles = []
        for left, right, rows_m1, upper, lower in (
            (0, split, names.height0_m1, names.base0, names.base2),
            (split, width, names.height1_m1, names.base1, names.base3),
        ):
            if left < right:
                rows = min(height, self[rows_m1] + 1)
                tiles.append(MapTile(0, left, rows, right, self[upper]))
                if rows < height:
                    tiles.append(MapTile(rows, left, height, right, self[lower]))
        return TiledMap(form, tuple(tiles))

    def rounding(self, code: int) -> Rounding:
        RESERVED.require(code < len(self._commands.roundings), f"rounding {code}")
        return self._commands.roundings[code]

    def upscale(self) -> int:
        upscale = self[Reg.IFM_UPSCALE]
        RESERVED.require(upscale <= max(Upscale), f"IFM_UPSCALE {upscale}")
        return upscale

    def window(self, shape: Hwc) -> SlidingWindow:
        """Of an operation with a kernel, whose OFM has this shape."""
        fields = self.fields(Reg.KERNEL_STRIDE)
        stride = (fields["y_m1"] + 1, fields["x_m1"] + 1)
        dilation = (fields["dilation_y_m1"] + 1, fields["dilation_x_m1"] + 1)
        last_tap = (self[Reg.KERNEL_HEIGHT_M1], self[Reg.KERNEL_WIDTH_M1])
        before = (self[Reg.IFM_PAD_TOP], self[Reg.IFM_PAD_LEFT])
        after = (self[Reg.IFM_PAD_BOTTOM], self[Reg.IFM_PAD_RIGHT])
        whole_taps = last_tap[0] % dilation[0] == last_tap[1] % dilation[1] == 0
        RESERVED.require(whole_taps, "a dilated kernel of even size")
        size = (last_tap[0] // dilation[0] + 1, last_tap[1] // dilation[1] + 1)
        window = SlidingWindow(shape[:2], size, stride, dilation, before, after, self.upscale())
        height, width = window.extent
        EMPTY_IFM.require(min(height, width) > 0, f"{height}x{width}")
        return window


def feature_map(form: Format) -> FeatureMap:
    """What the cycle model needs of it."""
    itemsize = form.dtype.itemsize
    dense = form.bricks or form.strides[1] == form.shape[2] * itemsize
    return FeatureMap(form.shape, itemsize, form.region, form.bricks, dense)
