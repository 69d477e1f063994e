"""Where TOSA's flatbuffer schema keeps each field, and the enumerations of its attributes."""

from tosa_tools import tosa_serializer as ts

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
