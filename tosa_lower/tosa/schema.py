"""Where TOSA's flatbuffer schema keeps each field, and the enumerations of its attributes."""

from tosa_tools import tosa_serializer as ts

from tosa_lower import flatbuffer

DATA_ALIGNMENT = 8
ENUMERATIONS = {
    "mode": ts.ResizeMode,
    "nan_mode": ts.NanPropagationMode,
    "rounding_mode": ts.RoundingMode,
}


class GraphSlot:
    VERSION, REGIONS = range(2)


class RegionSlot:
    NAME, BLOCKS = range(2)


class BlockSlot:
    NAME, OPERATORS, TENSORS, INPUTS, OUTPUTS, SHAPES = range(6)


class OperatorSlot:
    OP, ATTRIBUTE_TYPE, ATTRIBUTE, INPUTS, OUTPUTS, LOCATION = range(6)


class TensorSlot:
    NAME, SHAPE, TYPE, DATA, VARIABLE, UNRANKED, VARIABLE_NAME, OFFSET, SIZE, SCALE_TYPE = range(10)


class ShapeSlot:
    NAME, RANK, DATA = range(3)


def strings(table: flatbuffer.Table, slot: int) -> list[str]:
    data, (start, count) = table._data, table._elements(slot, 4)
    found = []
    for index in range(count):
        at = flatbuffer._follow(data, start + 4 * index)
        size = flatbuffer._unpack(data, "I", at)
        flatbuffer._require_inside(data, at + 4, size)
        found.append(data[at + 4 : at + 4 + size].decode(errors="replace"))
    return found


def field(table: flatbuffer.Table, slot: int) -> int:
    return table._field(slot)
