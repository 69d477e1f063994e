"""Writes the quantised model, in the QDQ form of onnxruntime's quantiser."""

from collections.abc import Mapping
from copy import deepcopy

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import QDQQuantizer, QuantType
from onnxruntime.quantization.quant_utils import add_infer_metadata

from tosa_lower.calibrate.opsets import opset
from tosa_lower.calibrate.prepare import FloatModel
from tosa_lower.frontends.onnx.cut import prune
from tosa_lower.graph import Quantization

CONTRIB = "com.microsoft"
_INT16_OPSET = 21
_LEAST_WEIGHT_RANGE = 1e-9
"""A channel of zeros would get scale 1, on which its bias could not be stated."""


def with_int8_weights(net: FloatModel) -> onnx.ModelProto:
    """Symmetric, with a scale for each output channel. Biases stay float until they are lowered."""
    model = deepcopy(net.model)
    add_infer_metadata(model)  # every shape is declared already
    quantizer = QDQQuantizer(
        model,
        per_channel=True,
        reduce_range=False,
        weight_qType=QuantType.QInt8,
        activation_qType=QuantType.QInt8,
        tensors_range={},
        nodes_to_quantize=[],
        nodes_to_exclude=[],
        op_types_to_quantize=[],
        extra_options={"MinimumRealRange": _LEAST_WEIGHT_RANGE},
    )
    for node in net.model.graph.node:
        if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
            continue
        for place, name in enumerate(node.input[:2]):
            if (weights := net.constants.get(name)) is None:
                continue
            if place == 0 or (node.op_type == "MatMul" and weights.rank != 2):
                quantizer.quantize_weight_tensor(name)
            else:
                by_row = node.op_type == "Conv" or any(
                    a.name == "transB" and a.i for a in node.attribute
                )
                quantizer.quantize_weight_tensor_per_channel(name, 0 if by_row else 1)
    quantized: onnx.ModelProto = quantizer.quantize_model()
    prune(quantized.graph)
    return quantized


def with_activations(
    weighted: onnx.ModelProto, plan: Mapping[str, Quantization]
) -> onnx.ModelProto:
    """Rounds the planned tensors. onnxruntime's quantiser takes quadratic time for this."""
    model = deepcopy(weighted)
    graph = model.graph
    wide = any(quantization.dtype == "int16" for quantization in plan.values())
    domain = use_contrib(model) if wide and opset(model) < _INT16_OPSET else None
    outputs = {info.name for info in graph.output} - {info.name for info in graph.input}
    real = {name: f"{name}/unrounded" if name in outputs else name for name in plan}
    rounded = {name: name if name in outputs else _dequantized(name) for name in plan}
    for node in graph.node:
        node.input[:] = [rounded.get(name, name) for name in node.input]
        node.output[:] = [real.get(name, name) for name in node.output]
    for name, (scale, zero_point, dtype, _) in plan.items():
        parameters = {
            f"{name}/scale": np.array(scale, np.float32),
            f"{name}/zero_point": np.array(zero_point, dtype),
        }
        graph.initializer.extend(numpy_helper.from_array(v, key) for key, v in parameters.items())
        steps = f"{name}/steps"
        graph.node.extend(
            helper.make_node(op, [x, *parameters], [y], f"{name}/{op}", domain=domain)
            for op, x, y in (
                ("QuantizeLinear", real[name], steps),
                ("DequantizeLinear", steps, rounded[name]),
            )
        )
    prune(graph)
    return model


def rounded_name(net: FloatModel, name: str) -> str:
    """What the quantised model calls an activation after rounding it."""
    return name if name in net.outputs else _dequantized(name)


def use_contrib(model: onnx.ModelProto) -> str:
    """Declares onnxruntime's own domain, which has int16 rounding at any opset."""
    if all(entry.domain != CONTRIB for entry in model.opset_import):
        model.opset_import.append(helper.make_opsetid(CONTRIB, 1))
    return CONTRIB


def _dequantized(name: str) -> str:
    return f"{name}/rounded"
