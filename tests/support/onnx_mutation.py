"""Damages ONNX models: their bytes, or one field at a time."""

import random
from functools import cache

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support import mutation
from support.onnx_models import Net
from support.onnx_nested import NESTED
from support.onnx_regions import REGIONS
from support.onnx_table import CASES
from tosa_lower.frontends.onnx.operators import supported_operators

INTEGERS = [0, 1, -1, 2, -2, 3, 5, 7, 64, 255, 10**4, 10**6]
INTEGERS += [2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e-45, 1e30, 3e38, np.inf, -np.inf, np.nan]


@cache
def _originals():
    models = [net.model(*outputs) for net, outputs in (case.build() for case in CASES)]
    models += [model for model, _ in NESTED.values()] * 3
    for region in REGIONS.values():
        net = Net(17)
        models += [net.model(region(net))] * 2
    return [model.SerializeToString() for model in models]


@cache
def _operators():
    return [(domain, name) for domain, names in supported_operators().items() for name in names]


def _nodes(nodes):
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g.node)


def _attribute(rng, model, node):
    if not node.attribute or rng.random() < 0.2:
        name = rng.choice(["axis", "axes", "pads", "strides", "dilations", "group", "epsilon"])
        node.attribute.append(helper.make_attribute(name, rng.choice([1, [1, 1], 0.5, "x"])))
    attribute = rng.choice(node.attribute)
    if attribute.ints:
        attribute.ints[rng.randrange(len(attribute.ints))] = rng.choice(INTEGERS)
        del attribute.ints[rng.choice([1, 9, 9, 9]) :]
    attribute.i, attribute.f = rng.choice(INTEGERS), rng.choice(FLOATS)


def _constant(rng, model, node):
    if model.graph.initializer:
        tensor = rng.choice(model.graph.initializer)
        data = numpy_helper.to_array(tensor).copy()
        value = np.array(rng.choice(FLOATS if data.dtype.kind == "f" else INTEGERS))
        with np.errstate(all="ignore"):
            data.flat[rng.choice([slice(None), slice(1), slice(-1, None)])] = value.astype(
                data.dtype
            )
        data = rng.choice([data] * 6 + [data.ravel(), data.ravel()[:0], data[None]])
        tensor.CopyFrom(numpy_helper.from_array(data, tensor.name))


def _input(rng, model, node):
    if model.graph.input:
        kind = rng.choice(model.graph.input).type.tensor_type
        if rng.random() < 0.3 or not kind.shape.dim:
            kind.elem_type = rng.randrange(28)
        elif rng.random() < 0.2:
            del kind.shape.dim[rng.randrange(len(kind.shape.dim))]
        else:
            rng.choice(kind.shape.dim).dim_value = rng.choice(INTEGERS)


def _wiring(rng, model, node):
    names = ["", *(name for other in model.graph.node for name in (*other.input, *other.output))]
    ends = rng.choice([node.input, node.input, node.output])
    at = rng.randint(0, len(ends))
    ends[at : at + 1] = rng.choices(names, k=rng.randint(0, 2))


def _operator(rng, model, node):
    node.domain, node.op_type = rng.choice(_operators())
    del node.attribute[rng.choice([0, 0, 1]) :]


def _opset(rng, model, node):
    model.opset_import[0].version = rng.randrange(28)


def mutated(seed):
    """The bytes of a damaged model."""
    rng = random.Random(seed)
    data = rng.choice(_originals())
    if rng.random() < 0.25:
        return mutation.mutated(data, rng)
    model = onnx.ModelProto.FromString(data)
    nodes = [*_nodes(model.graph.node), *(n for f in model.functions for n in f.node)]
    changes = [_attribute, _constant, _input, _wiring, _operator, _opset]
    for change in rng.choices(changes, [4, 4, 4, 2, 3, 1], k=rng.randint(1, 2)):
        change(rng, model, rng.choice(nodes))
    return model.SerializeToString()
