"""Small ONNX models, and the comparison of their lowering with onnxruntime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tosa_lower
from tosa_lower.tosa.reference import run_reference
from tosa_lower.tosa.verify import verify


class Net:
    """Builds a model. Operands are tensor names, arrays (made initializers) or None."""

    def __init__(self, opset=21):
        self.opset, self.nodes, self.initializers, self.feeds = opset, [], [], {}

    def input(self, example, name=None):
        name = name or f"x{len(self.feeds)}"
        self.feeds[name] = np.asarray(example)
        return name

    def constant(self, array):
        if not isinstance(array, np.ndarray | np.generic):
            array = np.asarray(array)
            array = array.astype(np.float32) if array.dtype == np.float64 else array
        name = f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def op(self, op_type, *inputs, outputs=1, name=None, domain="", **attributes):
        name = name or f"{op_type}_{len(self.nodes)}"
        operands = [
            "" if x is None else x if isinstance(x, str) else self.constant(x) for x in inputs
        ]
        results = [f"{name}:{index}" for index in range(outputs)]
        self.nodes.append(
            helper.make_node(op_type, operands, results, name, None, domain, **attributes)
        )
        return results[0] if outputs == 1 else results

    def q(self, x, scale, zero_point=0, dtype="int8", **attributes):
        return self.op(
            "QuantizeLinear", x, np.float32(scale), np.array(zero_point, dtype), **attributes
        )

    def dq(self, x, scale, zero_point=0, dtype="int8", **attributes):
        return self.op(
            "DequantizeLinear", x, np.float32(scale), np.array(zero_point, dtype), **attributes
        )

    def weights(self, integers, scale, zero_point=0, axis=0):
        zero_point = np.broadcast_to(zero_point, np.shape(scale))
        return self.dq(integers, scale, zero_point, integers.dtype, axis=axis)

    def quantized_input(self, integers, scale, zero_point=0):
        return self.dq(self.input(integers), scale, zero_point, integers.dtype)

    def model(self, *outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", inputs, results, self.initializers)
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [
            helper.make_opsetid("", self.opset),
            *(helper.make_opsetid(d, 1) for d in domains),
        ]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def check(self, *outputs, steps=0, **options):
        """Lowers the model, holds it to onnxruntime, and returns the result of lowering."""
        return check(self.model(*outputs), self.feeds, steps, **options)


def run_onnxruntime(model: onnx.ModelProto, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def run_lowered(lowered, inputs):
    verify(lowered.block)
    results = run_reference(lowered.tosa, list(inputs))
    return [y.view(port.dtype) for y, port in zip(results, lowered.outputs, strict=True)]


def assert_close(got, wanted, steps=0):
    """Integers within `steps`, floats within rounding error."""
    assert got.shape == wanted.shape
    assert got.dtype == (np.int32 if wanted.dtype == np.int64 else wanted.dtype)
    if wanted.dtype.kind == "f":
        tolerance = 1e-2 if wanted.dtype == np.float16 else 1e-4
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0.01)
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * largest)
    else:
        assert np.abs(got.astype(np.int64) - wanted).max() <= steps


def check(model, feeds, steps=0, **options):
    lowered = tosa_lower.lower(model, **options)
    results = run_lowered(lowered, feeds.values())
    for got, wanted in zip(results, run_onnxruntime(model, feeds), strict=True):
        assert_close(got, wanted, steps)
    return lowered


def operators(lowered):
    return [operator.op for operator in lowered.block.walk()]


def is_integer(lowered):
    return not any(y.dtype.is_float for each in lowered.block.walk() for y in each.outputs)
