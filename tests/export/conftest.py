import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as litert
from flatbuffers import Builder

import tosa_lower
from support.linked_programs import doubling_net
from support.streams import altered
from tosa_lower.base.ports import Port
from tosa_lower.ethosu.hw.program import CommandStream, Placement, Program


@pytest.fixture
def program():
    """Every kind of port. The first output overwrites the first input."""
    stream = CommandStream(
        payload=b"COP1" + bytes(range(40)) + bytes(4),
        constants=bytes(range(200, 233)) + bytes(2),
        arena_bytes=200,
        fast_bytes=0,
        inputs=(
            Placement(Port("image:0", (1, 2, 5, 3), "uint8", 0.5, 128, (0, 2, 3, 1)), 0),
            Placement(Port("模型/gain", (7,), "int16", 2**-10, 0), 64),
        ),
        outputs=(
            Placement(Port("scores", (1, 10), "int8", 2**-8, -128), 0),
            Placement(Port("class", (), "int32"), 96),
        ),
    )
    return Program.of(stream)


@pytest.fixture(params=[0, 4096], ids=["shared", "dedicated"])
def any_program(program, request):
    return altered(program, fast_bytes=request.param)


@pytest.fixture(scope="session")
def pack():
    """Serialises a model of LiteRT's own schema classes."""

    def pack(model):
        builder = Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    return pack


@pytest.fixture(scope="session")
def plain_tflite(pack):
    """An ordinary model: sum = (b + a) + (b + b)."""

    def tensor(name, scale, zero_point):
        quantization = litert.QuantizationParametersT(
            scale=np.float32([scale]), zeroPoint=np.int64([zero_point])
        )
        return litert.TensorT([1, 32, 32, 16], litert.TensorType.INT8, 0, name, quantization)

    def add(inputs, output):
        options = litert.BuiltinOptions.AddOptions, litert.AddOptionsT()
        return litert.OperatorT(0, inputs, [output], *options)

    tensors = [
        tensor("a", 0.5, 3),
        tensor("b", 0.25, -7),
        tensor("sum", 1, 1),
        tensor("t", 0.75, 0),
        tensor("u", 0.5, 0),
    ]
    subgraph = litert.SubGraphT(
        tensors, [0, 1], [2], [add([1, 0], 3), add([1, 1], 4), add([3, 4], 2)], "main"
    )
    return pack(litert.ModelT(3, [litert.OperatorCodeT()], [subgraph], "", [litert.BufferT()]))


@pytest.fixture(scope="session")
def vela_output(plain_tflite, tmp_path_factory):
    """The file that Vela writes for `plain_tflite` with the given options."""
    made = {}

    def vela_output(*options):
        if options not in made:
            folder = tmp_path_factory.mktemp("vela")
            (folder / "add.tflite").write_bytes(plain_tflite)
            command = [sys.executable, "-m", "ethosu.vela", "add.tflite", *options]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            (made[options],) = folder.glob("output/add_vela*")
        return made[options]

    return vela_output


@pytest.fixture(scope="session")
def stream():
    """t1 = t0 + t0"""
    net, _ = doubling_net()
    return tosa_lower.compile(net.to_bytes(), "ethos-u55-128").program.stream
