"""Vela's streams for TFLite models must reproduce LiteRT's reference kernels on the simulator."""

import os
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import Builder

from support.vela import compile_model
from tosa_lower.ethosu import sim
from tosa_lower.ethosu.hw.configurations import NAMES, U55_NAMES, U85_NAMES
from tosa_lower.ethosu.hw.system import REFERENCE_SYSTEMS, load_target

OPS = schema.BuiltinOperator
MAP = (1, 6, 5, 19)


class Model:
    """Adds to a model held in LiteRT's schema classes."""

    def __init__(self, data=None):
        empty = schema.ModelT(3, [], [schema.SubGraphT([], [], [], [])], "", [schema.BufferT()])
        self.model = schema.ModelT.InitFromPackedBuf(data) if data else empty
        self.graph = self.model.subgraphs[0]

    def tensor(self, shape, dtype, quantization=None, data=None):
        raw = None if data is None else np.asarray(data, dtype).view(np.uint8).ravel()
        self.model.buffers.append(schema.BufferT(raw))
        kind = getattr(schema.TensorType, dtype.upper())
        index, buffer = len(self.graph.tensors), len(self.model.buffers) - 1
        self.graph.tensors.append(schema.TensorT(shape, kind, buffer, f"t{index}", quantization))
        return index

    def activation(self, shape, dtype, scale, zero_point=0):
        quantization = schema.QuantizationParametersT(
            scale=np.float32([scale]), zeroPoint=np.int64([zero_point])
        )
        return self.tensor(shape, dtype, quantization)

    def operator(self, code, inputs, output, options=None):
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), None, 1, code))
        kind = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
        return schema.OperatorT(len(self.model.operatorCodes) - 1, inputs, [output], kind, options)

    def pack(self):
        builder = Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def single(code, inputs, output, options=None, constant=None):
    model = Model()
    model.graph.inputs = [model.activation(*each) for each in inputs]
    model.graph.outputs = [model.activation(*output)]
    extra = [model.tensor([len(constant)], "int32", data=constant)] if constant else []
    operands = model.graph.inputs + extra
    model.graph.operators = [model.operator(code, operands, model.graph.outputs[0], options)]
    return model.pack()


def dense_layers_as_convolutions(data):
    """LiteRT's FULLY_CONNECTED rounds once. Vela's stream rounds twice, as CONV_2D does."""
    model = Model(data)
    tensors, operators = model.graph.tensors, []

    def reshape(source, result):
        shape = model.tensor([len(tensors[result].shape)], "int32", data=tensors[result].shape)
        return model.operator(OPS.RESHAPE, [source, shape], result)

    for operator in model.graph.operators:
        code = model.model.operatorCodes[operator.opcodeIndex]
        if max(code.builtinCode, code.deprecatedBuiltinCode) != OPS.FULLY_CONNECTED:
            operators.append(operator)
            continue
        (x, weights, bias), (y,) = operator.inputs, operator.outputs
        outputs, inputs = tensors[weights].shape
        tensors[weights].shape, tensors[weights].shapeSignature = [outputs, 1, 1, inputs], None
        x4 = model.tensor([1, 1, 1, inputs], "int8", tensors[x].quantization)
        y4 = model.tensor([1, 1, 1, outputs], "int8", tensors[y].quantization)
        activation = operator.builtinOptions.fusedActivationFunction
        options = schema.Conv2DOptionsT(strideW=1, strideH=1, fusedActivationFunction=activation)
        convolution = model.operator(OPS.CONV_2D, [x4, weights, bias], y4, options)
        operators += [reshape(x, x4), convolution, reshape(y4, y)]
    model.graph.operators = operators
    return model.pack()


def run_litert(model):
    """Random inputs, the output, and the input of the last operator."""
    interpreter = Interpreter(
        model_content=model,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    random, inputs = np.random.default_rng(3), []
    for port in interpreter.get_input_details():
        limits = np.iinfo(port["dtype"])
        inputs.append(random.integers(limits.min, limits.max, port["shape"], port["dtype"], True))
        interpreter.set_tensor(port["index"], inputs[-1])
    interpreter.invoke()
    last = Model(model).graph.operators[-1]
    return inputs, *(interpreter.get_tensor(int(i)) for i in (last.outputs[0], last.inputs[0]))


def int8(scale, zero_point, shape=MAP):
    return shape, "int8", scale, zero_point


def uint8(scale, zero_point):
    return MAP, "uint8", scale, zero_point


def int16(scale):
    return MAP, "int16", scale


ADD, SUB, MUL = schema.AddOptionsT(), schema.SubOptionsT(), schema.MulOptionsT()
SOFTMAX = schema.SoftmaxOptionsT(1.0)
MODELS = {
    "add": (OPS.ADD, [int8(0.3, 4), int8(0.17, -9)], int8(0.4, 2), ADD),
    "add, other operand": (OPS.ADD, [int8(0.1, 4), int8(0.17, -9)], int8(0.2, 2), ADD),
    "add, equal scales": (OPS.ADD, [int8(0.3, 4), int8(0.3, -9)], int8(0.7, 2), ADD),
    "add, factors of 32768": (OPS.ADD, [int8(0.3, 4), int8(0.3, -9)], int8(0.6, 2), ADD),
    "add int16": (OPS.ADD, [int16(0.003), int16(0.0017)], int16(0.004), ADD),
    "add uint8": (OPS.ADD, [uint8(0.3, 130), uint8(0.17, 99)], uint8(0.4, 200), ADD),
    "swapped sub": (OPS.SUB, [int8(0.3, 4, (1, 1, 1, 19)), int8(0.2, 1)], int8(0.4, 2), SUB),
    "mul": (OPS.MUL, [int8(0.25, 4), int8(0.125, -9)], int8(3.0, 2), MUL),
    "minimum": (OPS.MINIMUM, [int8(0.3, 4), int8(0.3, 4)], int8(0.3, 4)),
    "abs": (OPS.ABS, [int8(0.3, 4)], int8(0.17, -128)),
    "leaky int16": (OPS.LEAKY_RELU, [int16(0.01)], int16(0.01), schema.LeakyReluOptionsT(0.2)),
    "hard swish": (OPS.HARD_SWISH, [int8(0.05, 4)], int8(0.03, -110)),
    "softmax": (OPS.SOFTMAX, [int8(0.03, 4)], int8(1 / 256, -128), SOFTMAX),
    "softmax int16": (OPS.SOFTMAX, [int16(0.0002)], int16(2**-15), SOFTMAX),
    "mean": (OPS.MEAN, [int8(0.3, 4)], int8(0.07, 1, (1, 19)), schema.ReducerOptionsT(), [1, 2]),
    "bilinear": (
        OPS.RESIZE_BILINEAR,
        [int8(0.3, 0)],
        int8(0.3, 0, (1, 12, 10, 19)),
        schema.ResizeBilinearOptionsT(halfPixelCenters=True),
        [12, 10],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_operator_equals_litert(name):
    model = single(*MODELS[name])
    inputs, expected, _ = run_litert(model)
    for target in NAMES:
        program = compile_model(model, target).program
        if (name, target) == ("softmax int16", "ethos-u65-512"):
            # Vela's two cores disagree on whether this NPU can reduce-sum bricks.
            assert [finding.found for finding in sim.check(program)] == ["NHCWB16"]
            continue
        (found,) = sim.run(program, inputs)
        np.testing.assert_array_equal(
            found.view(expected.dtype).reshape(expected.shape), expected, target
        )


NETWORKS = ["ad", "kws", "strww", "resnet8", "vww", "mobilenetv3s", "mobilenetv2"]
STRATEGIES = ["Performance", "Size"]


def real_model(name):
    if "TOSA_LOWER_SHARED" not in os.environ:
        pytest.skip("set TOSA_LOWER_SHARED to the folder that holds models/")
    return Path(os.environ["TOSA_LOWER_SHARED"], "models", f"{name}.int8.tflite").read_bytes()


@pytest.mark.parametrize("name", ["TANH", "LOGISTIC"])
def test_the_u85s_interpolated_curves_equal_litert(name):
    model = single(getattr(OPS, name), [int16(0.0003)], int16(2**-15))
    inputs, expected, _ = run_litert(model)
    (found,) = sim.run(compile_model(model, "ethos-u85-256").program, inputs)
    np.testing.assert_array_equal(found.reshape(expected.shape), expected)


@pytest.mark.parametrize("name", NETWORKS)
def test_network_equals_litert(name):
    model = real_model(name)
    inputs, expected, before_last = run_litert(dense_layers_as_convolutions(model))
    for target in (*U55_NAMES, U85_NAMES[NETWORKS.index(name) % len(U85_NAMES)]):
        for strategy in STRATEGIES:
            simulator = sim.Simulator(compile_model(model, target, strategy).program)
            written = {}
            (found,) = simulator.run(inputs, written.__setitem__)
            np.testing.assert_array_equal(found.ravel(), expected.ravel(), f"{target} {strategy}")
            if expected.size < 20:  # So small a softmax would hide errors in its input.
                assert before_last.tobytes() in [ofm.tobytes() for ofm in written.values()]


def estimate_over_velas(name, target, strategy):
    options = (f"--system-config={target.system_config}", f"--memory-mode={target.memory_mode}")
    program, cycles = compile_model(
        real_model(name), target.name, strategy, f"--config={REFERENCE_SYSTEMS}", *options
    )
    return sim.estimate(program, target).cycles / cycles


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("name", NETWORKS)
def test_estimate_is_near_velas(name, strategy):
    ratio = estimate_over_velas(name, load_target("ethos-u55-128"), strategy)
    # docs/simulator.md explains the exception.
    assert 0.95 < ratio < (1.3 if (name, strategy) == ("strww", "Performance") else 1.1)


@pytest.mark.parametrize("name", NETWORKS)
def test_u85_estimate_is_near_velas(name):
    target = load_target("ethos-u85-256", (), "Ethos_U85_SYS_Flash_High", "Shared_Sram")
    assert 0.9 < estimate_over_velas(name, target, "Performance") < 1.2
