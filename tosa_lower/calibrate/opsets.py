"""Raises an old model to an opset that has per-channel scales, keeping what it computes."""

import numpy as np
import onnx
from onnx import helper, version_converter

from tosa_lower.calibrate.sessions import Session, Values
from tosa_lower.errors import Refused, Rule
from tosa_lower.frontends.onnx.model import opset_of

PER_CHANNEL_OPSET = 13
RAISABLE = Rule(
    "Calibration",
    f"onnx.version_converter must be able to raise the model to opset {PER_CHANNEL_OPSET}",
    "Export it with a newer opset.",
)
_SAMPLING_OPSET = 11
_EARLIER_SAMPLING = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
"""What Resize and Upsample did before they had these attributes. The converter omits them."""
_TOLERANCE = 1e-3


def opset(model: onnx.ModelProto) -> int:
    return opset_of(model, PER_CHANNEL_OPSET)


def raised(model: onnx.ModelProto, sample: Values) -> onnx.ModelProto:
    if opset(model) >= PER_CHANNEL_OPSET:
        return model
    try:
        converted = version_converter.convert_version(model, PER_CHANNEL_OPSET)
    except (RuntimeError, version_converter.ConvertError) as error:
        cause = str(error).rpartition(": ")[2].strip(". \n")
        raise Refused([RAISABLE.broken(cause).at(())]) from error
    for node in converted.graph.node if opset(model) < _SAMPLING_OPSET else ():
        if node.op_type == "Resize":
            modes = [attribute for attribute in node.attribute if attribute.name == "mode"]
            del node.attribute[:]
            node.attribute.extend(modes)
            node.attribute.extend(helper.make_attribute(*a) for a in _EARLIER_SAMPLING.items())
    _require_same_results(model, converted, sample)
    return converted


def _require_same_results(old: onnx.ModelProto, new: onnx.ModelProto, sample: Values) -> None:
    """Accuracy is measured against the new model, so nothing later would notice."""
    names = [info.name for info in old.graph.output]
    wanted, got = (Session(model, names)(sample) for model in (old, new))
    for name in names:
        a, b = wanted[name].astype(np.float64), got[name].astype(np.float64)
        if a.shape != b.shape or np.linalg.norm(a - b) > _TOLERANCE * np.linalg.norm(a):
            raise Refused([RAISABLE.broken("other results").at([name], "output")])
