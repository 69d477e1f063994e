"""The operand and result types that TOSA 1.0 allows each operator."""

from tosa_lower.tosa.ir import DType

Signature = tuple[tuple[DType, ...], tuple[DType, ...]]
"""The types of the operands and of the results."""

_FLOAT = "fp16 fp32"
_INTEGER = "int8 int16 int32"
_NUMBER = f"{_INTEGER} {_FLOAT}"
_ANY = f"bool {_NUMBER}"
_NARROW = f"int8 int16 {_FLOAT}"
_WIDE = f"int32 {_FLOAT}"


def _forms(pattern: str, types: str = "T") -> list[Signature]:
    """`pattern` with each of `types` in turn standing for T."""

    def parse(names: str) -> tuple[DType, ...]:
        return tuple(DType[name.upper()] for name in names.split())

    sides = [pattern.replace("T", name).split("->") for name in types.split()]
    return [(parse(operands), parse(results)) for operands, results in sides]


_GROUPS = {
    "ARGMAX": _forms("T -> int32", _NARROW),
    "AVG_POOL2D": _forms("T T T -> T", _NARROW),
    "CONV2D CONV3D DEPTHWISE_CONV2D TRANSPOSE_CONV2D": [
        *_forms("int8 T int32 int8 T -> int32", "int8 int4"),
        *_forms("int16 int8 int48 int16 int8 -> int48"),
        *_forms("T T T T T -> T", _FLOAT),
    ],
    "FFT2D": _forms("fp32 fp32 -> fp32 fp32"),
    "RFFT2D": _forms("fp32 -> fp32 fp32"),
    "MATMUL": [
        *_forms("T T T T -> int32", "int8"),
        *_forms("T T T T -> int48", "int16"),
        *_forms("T T T T -> fp16", "fp16"),
        *_forms("T T T T -> fp32", _FLOAT),
    ],
    "CLAMP MAX_POOL2D": _forms("T -> T", _NARROW),
    "CEIL COS ERF EXP FLOOR LOG RECIPROCAL REDUCE_PRODUCT RSQRT SIGMOID SIN TANH": _forms(
        "T -> T", _FLOAT
    ),
    "ADD MAXIMUM MINIMUM SUB": _forms("T T -> T", _WIDE),
    "ARITHMETIC_RIGHT_SHIFT LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT": _forms("T T -> T", _INTEGER),
    "BITWISE_AND BITWISE_OR BITWISE_XOR": _forms("T T -> T", _INTEGER),
    "INTDIV": _forms("int32 int32 -> int32"),
    "LOGICAL_AND LOGICAL_OR LOGICAL_XOR": _forms("bool bool -> bool"),
    "MUL": [*_forms("T T int8 -> int32", _INTEGER), *_forms("T T int8 -> T", _FLOAT)],
    "POW": _forms("T T -> T", _FLOAT),
    "TABLE": [*_forms("int8 int8 -> int8"), *_forms("int16 int16 -> int32")],
    "ABS REDUCE_SUM": _forms("T -> T", _WIDE),
    "BITWISE_NOT": _forms("T -> T", _INTEGER),
    "CLZ": _forms("int32 -> int32"),
    "LOGICAL_NOT REDUCE_ALL REDUCE_ANY": _forms("bool -> bool"),
    "NEGATE": _forms("T T T -> T", _NUMBER),
    "SELECT": _forms("bool T T -> T", _ANY),
    "EQUAL GREATER GREATER_EQUAL": _forms("T T -> bool", _WIDE),
    "REDUCE_MAX REDUCE_MIN": _forms("T -> T", _NUMBER),
    "CONCAT REVERSE TRANSPOSE": _forms("T -> T", _ANY),
    "PAD": _forms("T shape T -> T", _ANY),
    "RESHAPE TILE": _forms("T shape -> T", _ANY),
    "SLICE": _forms("T shape shape -> T", _ANY),
    "GATHER": _forms("T int32 -> T", _NUMBER),
    "SCATTER": _forms("T int32 T -> T", _NUMBER),
    "RESIZE": [
        *_forms("T shape shape shape -> T", _NARROW),
        *_forms("int8 shape shape shape -> int32"),
        *_forms("int16 shape shape shape -> int48"),
    ],
    "CAST": [
        *_forms("bool -> T", _INTEGER),
        *_forms("T -> bool", _INTEGER),
        *(
            form
            for source in _NUMBER.split()
            for form in _forms(f"{source} -> T", _NUMBER.replace(source, ""))
        ),
    ],
    "RESCALE": [
        form
        for multiplier in ("int16", "int32")
        for result in _INTEGER.split()
        for form in _forms(f"T {multiplier} int8 T {result} -> {result}", f"{_INTEGER} int48")
    ],
    "IDENTITY": _forms("T -> T", f"{_ANY} int4 int48"),
}
SIGNATURES = {op: forms for ops, forms in _GROUPS.items() for op in ops.split()}
"""CONCAT's one operand stands for all of them. Control flow takes any tensors."""

FIRST_CONSTANT = {
    **dict.fromkeys(("AVG_POOL2D", "NEGATE", "PAD", "RESCALE", "RESHAPE", "RESIZE"), 1),
    **dict.fromkeys(("SLICE", "TABLE", "TILE"), 1),
    **dict.fromkeys(("MATMUL", "MUL"), 2),
    **dict.fromkeys(("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D"), 3),
}
"""The operands from this position on are compile-time constants."""
