"""What a `.tflite` program keeps of its source. LiteRT reads the files."""

import io
import zipfile

import numpy as np
from ai_edge_litert import schema_py_generated as litert
from ai_edge_litert.interpreter import Interpreter

from support.linked_programs import (
    F32,
    I8,
    linked,
    unpack,
)
from support.tflite_models import Net
from tosa_lower.ethosu.hw.program import UNPLANNED
from tosa_lower.export import tflite


def plain(value):
    if hasattr(value, "Pack"):
        return {name: plain(x) for name, x in vars(value).items()}
    if isinstance(value, list | np.ndarray):
        return [plain(x) for x in value]
    return value


def described(data, subgraph=0):
    """Each operator, with everything that it refers to in place of the reference."""
    model = unpack(data)
    graph = model.subgraphs[subgraph]

    def tensor(index):
        fields = plain(graph.tensors[index])
        return index >= 0 and fields | {"buffer": plain(model.buffers[fields["buffer"]].data)}

    result = []
    for operator in map(plain, graph.operators):
        operator["opcodeIndex"] = plain(model.operatorCodes[operator["opcodeIndex"]])
        for side in ("inputs", "outputs", "intermediates"):
            operator[side] = list(map(tensor, operator[side] or ()))
        for options in filter(None, (operator["builtinOptions"], operator["builtinOptions2"])):
            for name, index in options.items():
                if name in ("subgraph", "calledComputations") or "SubgraphInd" in name:
                    options[name] = [described(data, at) for at in np.ravel(index)]
        result.append(operator)
    return result


def filled(options):
    """Every field away from its default. An index of a subgraph is 2."""
    table = type(options).__name__.removesuffix("T")
    for name, default in vars(options).items():
        if hasattr(litert, f"{table}Start{name[0].upper()}{name[1:]}Vector"):
            value = [2, 2] if name != "windowReversal" else [True, False]
        else:
            value = "text" if default is None else not default if type(default) is bool else 2
        setattr(options, name, value)
    return options


def test_every_kind_of_options_is_copied_untouched():
    net = Net()
    x = net.input(F32, [2])
    net.function(lambda x: x, (F32, [1]))  # nothing calls it
    net.function(lambda x: net.op("NEG", [x], F32), (F32, [2]))
    unions = {"builtinOptions": litert.BuiltinOptions, "builtinOptions2": litert.BuiltinOptions2}
    for field, union in unions.items():
        for name, number in vars(union).items():
            if name.endswith("Options"):
                net.op("Custom", [x], F32)
                setattr(net.graph.operators[-1], f"{field}Type", number)
                setattr(net.graph.operators[-1], field, filled(getattr(litert, f"{name}T")()))
    source = net.to_bytes()
    written = tflite.to_bytes(linked(source))
    assert len(described(source)) > 140
    assert described(written) == described(source)
    assert len(unpack(written).subgraphs) == 2


def test_tensors_codes_and_custom_data_are_copied_untouched():
    net = Net()
    x = net.input(I8, [1, 4], shapeSignature=[-1, 4], hasRank=True)
    net.graph.tensors[x].quantization.min, net.graph.tensors[x].quantization.max = [-1.0], [2.0]
    weights = net.constant(np.arange(8).reshape(4, 2), ("int8", [0.5, 1e-35], [0, 1]), axis=1)
    level = litert.DimensionMetadataT(
        1, 0, 2, litert.Uint16VectorT([0, 1, 2]), 3, litert.Uint8VectorT([1, 0])
    )
    layout = litert.SparsityParametersT([0, 1], None, [litert.DimensionMetadataT(0, 2), level])
    sparse = net.constant([1, 2], F32, shape=[2, 2], sparsity=layout)
    variable = net.tensor(("int16", 2**-11, 0), [3], isVariable=True)
    net.op("Never seen", [x, weights, -1, sparse, variable], F32, results=2, shape=[5])
    operator = net.graph.operators[0]
    operator.customOptions, operator.mutatingVariableInputs = [0, 255, 7], [False] * 4 + [True]
    operator.intermediates = [net.tensor(I8, [0])]
    net.model.operatorCodes[0].version = 7
    written = tflite.to_bytes(linked(net.to_bytes()))
    assert described(written) == described(net.to_bytes())
    (plan,) = (x for x in unpack(written).metadata if x.name == b"OfflineMemoryAllocation")
    offsets = unpack(written).buffers[plan.buffer].data.view("<i4")[3:]
    tensors = unpack(written).subgraphs[0].tensors
    assert [at for x, at in zip(tensors, offsets, strict=True) if x.isVariable] == [UNPLANNED]


def test_scales_by_block_follow_their_tensor():
    net = Net()
    x, scales = net.input(F32, [2]), net.constant([3, 4], "float16", name="scales")
    weights = net.constant([[1, 2]], I8)
    parameters = net.graph.tensors[weights].quantization
    parameters.detailsType, parameters.details = 2, litert.BlockwiseQuantizationT(scales, -1, 32)
    net.op("Custom", [x, weights], F32)
    (graph,) = unpack(tflite.to_bytes(linked(net.to_bytes()))).subgraphs
    details = graph.tensors[graph.operators[0].inputs[1]].quantization.details
    found = graph.tensors[details.scales].name, details.zeroPoints, details.blockSize
    assert found == (b"scales", -1, 32)


def with_signature(net, key, subgraph):
    graph = net.model.subgraphs[subgraph]
    inputs, outputs = (
        [litert.TensorMapT("in", graph.inputs[0])],
        [litert.TensorMapT("out", graph.outputs[0])],
    )
    net.model.signatureDefs = [
        *(net.model.signatureDefs or ()),
        litert.SignatureDefT(inputs, outputs, key, subgraph),
    ]


def test_the_chosen_signature_and_the_users_metadata_survive():
    net = Net()
    net.op("ABS", [net.input(F32, [2])], F32, shape=[2])
    with_signature(net, "other", 0)
    chosen = net.function(lambda x: net.op("NEG", [x], F32, shape=[2]), (F32, [2]))
    with_signature(net, "chosen", chosen)
    for name in ("author", "OfflineMemoryAllocation"):
        net.model.buffers.append(litert.BufferT(list(b"mine")))
        entry = litert.MetadataT(name, len(net.model.buffers) - 1)
        net.model.metadata = [*(net.model.metadata or ()), entry]
    source = io.BytesIO(net.to_bytes())
    with zipfile.ZipFile(source, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    written = tflite.to_bytes(linked(source.getvalue(), subgraph=chosen))
    interpreter, model = Interpreter(model_content=written), unpack(written)
    assert interpreter.get_signature_list() == {"chosen": {"inputs": ["in"], "outputs": ["out"]}}
    result = interpreter.get_signature_runner("chosen")(**{"in": np.float32([1, -2])})
    assert result["out"].tolist() == [-1, 2]
    assert [x.name for x in model.metadata] == [
        b"author",
        b"OfflineMemoryAllocation",
        b"tosa_lower",
    ]
    assert model.buffers[model.metadata[0].buffer].data.tobytes() == b"mine"
    assert zipfile.ZipFile(io.BytesIO(written)).read("labels.txt") == b"cat\ndog\n"
