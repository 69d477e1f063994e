"""Has onnxruntime's quantiser round exactly the tensors that it is given."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnxruntime.quantization import QDQQuantizer, QuantType
from onnxruntime.quantization.calibrate import TensorData
from onnxruntime.quantization.quant_utils import add_dequant_output_suffix, add_infer_metadata

from tosa_lower.calibrate.prepare import FloatModel, opset
from tosa_lower.frontends.onnx.cut import prune
from tosa_lower.graph import Quantization

_INT16_OPSET = 21
_LEAST_WEIGHT_RANGE = 1e-9
"""A channel of zeros would get scale 1, on which its bias could not be stated."""


def with_int8_weights(net: FloatModel) -> onnx.ModelProto:
    """Symmetric, with a scale for each output channel. Biases stay float until they are lowered."""
    quantizer = _quantizer(net.model, {}, MinimumRealRange=_LEAST_WEIGHT_RANGE)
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
    return _finished(quantizer)


def with_activations(model: onnx.ModelProto, plan: Mapping[str, Quantization]) -> onnx.ModelProto:
    overrides = {
        name: [
            {
                "quant_type": QuantType.QInt8 if q.dtype == "int8" else QuantType.QInt16,
                "scale": np.array(q.scale, np.float32),
                "zero_point": np.array(q.zero_point, q.dtype),
            }
        ]
        for name, q in plan.items()
    }
    ranges = {
        name: TensorData(lowest=np.float32(q.range[0]), highest=np.float32(q.range[1]))
        for name, q in plan.items()
    }
    extended = opset(model) < _INT16_OPSET and any(q.dtype == "int16" for q in plan.values())
    quantizer = _quantizer(model, ranges, TensorQuantOverrides=overrides, UseQDQContribOps=extended)
    for name in plan:
        quantizer.quantize_activation_tensor(name)
    return _finished(quantizer)


def rounded_name(net: FloatModel, name: str) -> str:
    """What the quantised model calls an activation after rounding it."""
    return name if name in net.outputs else str(add_dequant_output_suffix(name))


def _quantizer(model: onnx.ModelProto, ranges: Mapping[str, Any], **options: Any) -> Any:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    add_infer_metadata(copy)  # every shape is declared already
    return QDQQuantizer(
        copy,
        per_channel=True,
        reduce_range=False,
        weight_qType=QuantType.QInt8,
        activation_qType=QuantType.QInt8,
        tensors_range=ranges,
        nodes_to_quantize=[],
        nodes_to_exclude=[],
        op_types_to_quantize=[],
        extra_options=options,
    )


def _finished(quantizer: Any) -> onnx.ModelProto:
    model: onnx.ModelProto = quantizer.quantize_model()
    prune(model.graph)
    return model
