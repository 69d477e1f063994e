"""TFLite models with variables, and LiteRT's results on a sequence of frames."""

import numpy as np
from tosa_tools import tosa_serializer as ts

from support.tflite_models import Net, reference_interpreter
from tosa_lower.pipeline.running import random_inputs


class StatefulNet(Net):
    def __init__(self):
        super().__init__()
        self._setup = self.subgraph()
        self.op("CALL_ONCE", [], "int8", "CallOnce", results=0, initSubgraphIndex=1)

    def variable(self, name, initial, kind):
        """Its handle."""

        def handle():
            return self.op("VAR_HANDLE", [], "resource", "VarHandle", container="", sharedName=name)

        main, self.graph = self.graph, self._setup
        self.assign(handle(), self.constant(initial, kind))
        self.graph = main
        return handle()

    def read(self, handle, kind, shape):
        return self.op("READ_VARIABLE", [handle], kind, shape=shape)

    def assign(self, handle, value):
        self.op("ASSIGN_VARIABLE", [handle, value], "int8", results=0)


def delay_line(initial, kind):
    """Gives its last `len(initial) + 1` inputs."""
    net, length = StatefulNet(), len(initial)
    past = net.variable("past", initial, kind)
    parts = [net.read(past, kind, [length]), net.input(kind, [1], name="x")]
    window = net.op("CONCATENATION", parts, kind, "Concatenation", shape=[length + 1])
    net.assign(past, net.op("SLICE", [window, [1], [length]], kind))
    net.graph.outputs = [window]
    return net.to_bytes()


def random_stateful(seed, extra_layers=()):
    """Maps of one shape, with variables read and written anywhere, in any order.

    Each of `extra_layers` takes the net, an operand, its type and its shape.
    """
    rng, net = np.random.default_rng(seed), StatefulNet()
    shape = [1, *(int(rng.choice(sizes)) for sizes in ([1, 3, 24], [1, 9, 16], [3, 16, 32]))]
    dtype = "int16" if seed % 5 == 4 else "int8"
    zero_point = 0 if dtype == "int16" else int(rng.choice([-128, 0, 11]))
    kind = (dtype, 0.05, zero_point)
    values, variables = [net.input(kind, shape)], []
    for index in range(rng.integers(1, 4)):
        starts = [zero_point, zero_point, -128, 0, 77, rng.integers(-99, 99, shape)]
        initial = np.broadcast_to(starts[rng.integers(len(starts))], shape)
        variables.append(net.variable(f"v{index}", initial, kind))
        values.append(net.read(variables[-1], kind, shape))

    def operand():
        return values[-1] if rng.random() < 0.4 else values[rng.integers(len(values))]

    def binary(name, options=None):
        return lambda: net.op(name, [operand(), operand()], kind, options, shape=shape)

    def convolution():
        weights = rng.integers(-9, 10, (shape[3], 3, 3, shape[3]))
        bias = net.constant(np.zeros(shape[3]), "int64" if dtype == "int16" else "int32")
        inputs = [operand(), net.constant(weights, ("int8", 0.05 / shape[3] ** 0.5, 0)), bias]
        return net.op("CONV_2D", inputs, kind, "Conv2D", shape=shape, strideH=1, strideW=1)

    def shift():
        tall = [1, 2 * shape[1], *shape[2:]]
        joined = net.op(
            "CONCATENATION", [operand(), operand()], kind, "Concatenation", 1, tall, axis=1
        )
        return net.op("SLICE", [joined, [0, 1, 0, 0], shape], kind, shape=shape)

    def read_again():
        return net.read(variables[rng.integers(len(variables))], kind, shape)

    layers = [binary("ADD", "Add"), binary("SUB", "Sub"), binary("MAXIMUM"), shift, read_again]
    layers += [convolution] * 2
    layers += [lambda each=each: each(net, operand(), kind, shape) for each in extra_layers]
    steps = [*[None] * rng.integers(3, 10), *variables, variables[0]]
    for index in rng.permutation(len(steps)):
        if steps[index] is None:
            values.append(layers[rng.integers(len(layers))]())
        else:
            net.assign(steps[index], operand())
    # The old value of every variable reaches the first output.
    total = values[-1]
    for old in values[1 : 1 + len(variables)]:
        total = net.op("SUB", [total, old], kind, "Sub", shape=shape)
    net.graph.outputs = [total, net.op("MINIMUM", [values[0], operand()], kind, shape=shape)]
    return net.to_bytes()


def frames_for(ports, count):
    return [random_inputs(ports, seed) for seed in range(count)]


def litert_sequence(data, frames):
    interpreter, results = reference_interpreter(data), []
    interpreter.allocate_tensors()
    for frame in frames:
        for port, array in zip(interpreter.get_input_details(), frame, strict=True):
            interpreter.set_tensor(port["index"], array)
        interpreter.invoke()
        ports = interpreter.get_output_details()
        results.append([interpreter.get_tensor(port["index"]) for port in ports])
    return results


def assert_sequence(results, wanted, steps=0):
    """Any outputs beyond the wanted ones are state."""
    for frame, (found, arrays) in enumerate(zip(results, wanted, strict=True)):
        for got, array in zip(list(found.values())[: len(arrays)], arrays, strict=True):
            tolerance = 1e-5 if array.dtype.kind == "f" else steps
            np.testing.assert_allclose(1.0 * got, array, 0, tolerance, err_msg=f"frame {frame}")


def accumulator(initial, read="VARIABLE_READ", write="VARIABLE_WRITE"):
    """As TOSA. Adds x to a variable, and gives the variable's value before and after."""
    serializer = ts.TosaSerializer("")
    block = serializer.currRegion.currBasicBlock
    block.addTensor("total", [2], ts.DType.INT32, initial, variable=True)
    for name in ("x", "before", "sum", "after"):
        block.addTensor(name, [2], ts.DType.INT32)
    for op, inputs, result in [
        (read, ["total"], "before"),
        ("ADD", ["before", "x"], "sum"),
        (write, ["sum"], "total"),
        (read, ["total"], "after"),
    ]:
        attribute = ts.TosaSerializerAttribute()
        attribute.setAttribute(getattr(ts.Op, op))
        block.addOperator(getattr(ts.Op, op), inputs, [result], attribute)
    block.addInput("x")
    block.addOutput("before")
    block.addOutput("after")
    return serializer.serialize()
