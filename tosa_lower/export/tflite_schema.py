"""The slots and codes of TFLite's flatbuffer schema that a compiled model uses.

Vela's generated classes check no bounds, and importing their package takes 25 ms.
"""

from enum import IntEnum

from tosa_lower.flatbuffer import Table

IDENTIFIER = b"TFL3"
VERSION = 3
CUSTOM = 32
DTYPES = {
    0: "float32",
    1: "float16",
    2: "int32",
    3: "uint8",
    4: "int64",
    6: "bool",
    7: "int16",
    9: "int8",
    12: "uint64",
    15: "uint32",
    16: "uint16",
}


class Model(IntEnum):
    VERSION = 0
    OPERATOR_CODES = 1
    SUBGRAPHS = 2
    DESCRIPTION = 3
    BUFFERS = 4
    METADATA = 6


class OperatorCode(IntEnum):
    DEPRECATED_BUILTIN_CODE = 0
    CUSTOM_CODE = 1
    BUILTIN_CODE = 3


class Subgraph(IntEnum):
    TENSORS = 0
    INPUTS = 1
    OUTPUTS = 2
    OPERATORS = 3
    NAME = 4


class Tensor(IntEnum):
    SHAPE = 0
    TYPE = 1
    BUFFER = 2
    NAME = 3
    QUANTIZATION = 4


class Quantization(IntEnum):
    SCALE = 2
    ZERO_POINT = 3


class Operator(IntEnum):
    OPCODE_INDEX = 0
    INPUTS = 1
    OUTPUTS = 2
    CUSTOM_OPTIONS = 5


class Buffer(IntEnum):
    DATA = 0


class Metadata(IntEnum):
    NAME = 0
    BUFFER = 1


def operator_name(code: Table) -> str:
    """The name of an `OperatorCode`, such as "CONV_2D" or "ethos-u"."""
    # Old files have only the one-byte field; new ones cap it at 127.
    builtin = max(
        code.scalar(OperatorCode.DEPRECATED_BUILTIN_CODE, "b"),
        code.scalar(OperatorCode.BUILTIN_CODE, "i"),
    )
    if builtin == CUSTOM:
        return code.string(OperatorCode.CUSTOM_CODE)
    from ethosu.vela.tflite.BuiltinOperator import BuiltinOperator

    names = (name for name, value in vars(BuiltinOperator).items() if value == builtin)
    return next(names, f"operator {builtin}")
