"""The kernels that firmware needs for a program's CPU operators."""

import pytest

from support.linked_programs import F32, I8, linked, with_a_loop, with_a_variable, with_detections
from support.tflite_models import Net
from tosa_lower.export import micro_kernels


def test_resolver_lines_cover_called_subgraphs_and_keep_names_as_text(stream):
    net = with_a_loop()
    net.op('a");\nerase(); //', [0], F32)
    net.op("GELU", [0], I8)
    assert micro_kernels.resolver_lines(linked(net.to_bytes(), stream)) == [
        "tflite::MicroMutableOpResolver<8> resolver;",
        "resolver.AddEthosU();",
        "resolver.AddDequantize();",
        "resolver.AddWhile();",
        r'resolver.AddCustom("a\042);\012erase(); //", &your_kernel);',
        "// GELU needs a kernel and a resolver method of your own",
        "resolver.AddLess();",
        "resolver.AddAdd();",
        "resolver.AddSin();",
    ]


def test_resolver_lines_count_the_cpus_variables(stream):
    lines = micro_kernels.resolver_lines(linked(with_a_variable().to_bytes(), stream))
    assert lines[-1].endswith("MicroResourceVariables::Create(allocator, 1)")


@pytest.mark.parametrize(
    ("name", "inputs", "result", "missing"),
    [
        ("FLOOR_DIV", [F32, F32], F32, ""),
        ("FLOOR_DIV", ["int32", "int32"], "int32", "FLOOR_DIV on int32"),
        ("CAST", ["uint8"], F32, "CAST on uint8"),
        ("CAST", [F32], "int64", "CAST from float32 to int64"),
        ("QUANTIZE", [F32], "uint8", "QUANTIZE from float32 to uint8"),
        ("GATHER", [I8, "int64"], I8, "GATHER with int64 indices"),
        ("SPLIT", ["int32", "uint8"], "uint8", "SPLIT on uint8"),
        ("CONV_2D", [F32, I8], F32, "CONV_2D on float32 with int8 weights"),
        ("TOPK_V2", [F32, "int32"], F32, "TOPK_V2"),
        ("Decoder", [F32], F32, "Decoder"),
    ],
)
def test_kernels_that_stock_firmware_lacks(name, inputs, result, missing):
    net = Net()
    net.op(name, [net.input(kind, [2]) for kind in inputs], result)
    assert micro_kernels.missing_kernels(linked(net.to_bytes())) == [missing] * bool(missing)


def test_the_detection_kernels_working_memory(stream):
    """Its eleven requests, for 2 boxes, 4 classes and 2 detections."""
    requests = [2, 32, 32, 8, 8, 16, 16, 8, 16, 32, 16]
    program = linked(with_detections().to_bytes(), stream)
    assert micro_kernels.kernel_scratch_bytes(program) == sum(requests)
