"""Programs with CPU operators, linked by hand from small TFLite models."""

import numpy as np
from ai_edge_litert import schema_py_generated as litert
from flatbuffers import flexbuffers

from support.tflite_models import Net
from tosa_lower.ethosu.hw.program import CpuOperator, Placement, Program
from tosa_lower.formats.tflite import operators
from tosa_lower.formats.tflite.model import TfliteModel, TfliteTensor

I8, F32 = ("int8", 0.05, 3), "float32"
SLOT = 4096


def doubling_net():
    """Starts with the operator that `stream` computes."""
    net = Net()
    x = net.input(I8, [1, 8])
    return net, net.op("ADD", [x, x], I8, "Add", shape=[1, 8])


def linked(data, stream=None, subgraph=0):
    """Every operator on the CPU, but for a first one that `stream` stands for."""
    source = TfliteModel(data, TfliteTensor).subgraph(subgraph)
    ports = {x: operators.port_of(x) for x in source.tensors}
    for each in source.operators:
        ports |= zip(each.planned_outputs, operators.result_ports(each), strict=True)
    places = {x: Placement(port, SLOT * (x.index + 1)) for x, port in ports.items()}
    if stream:
        ends = source.operators[0].inputs[0], source.operators[0].outputs[0]
        for x, placement in zip(ends, (*stream.inputs, *stream.outputs), strict=True):
            places[x] = placement

    def placed(tensors):
        return tuple(places[x] for x in tensors)

    segments = [
        CpuOperator(each, inputs=placed(each.planned_inputs), outputs=placed(each.planned_outputs))
        for each in source.operators
    ]
    segments[0] = stream or segments[0]
    size = SLOT * (len(places) + 1)
    inputs, outputs = placed(source.inputs), placed(source.outputs)
    return Program(tuple(segments), size, source, inputs=inputs, outputs=outputs)


def unpack(data):
    return litert.ModelT.InitFromPackedBuf(data, 0)


def with_a_float_tail():
    net, doubled = doubling_net()
    real = net.op("DEQUANTIZE", [doubled], F32, shape=[1, 8])
    net.op("MUL", [real, real], F32, "Mul", shape=[1, 8])
    return net


def with_a_loop():
    net, doubled = doubling_net()
    carried = ("int32", []), (F32, [1, 8])
    test = net.function(lambda n, _: net.op("LESS", [n, net.constant(3)], "bool"), *carried)
    body = net.function(
        lambda n, x: [
            net.op("ADD", [n, net.constant(1)], "int32"),
            net.op("SIN", [x], F32, shape=[1, 8]),
        ],
        *carried,
    )
    real = net.op("DEQUANTIZE", [doubled], F32, shape=[1, 8])
    indices = {"condSubgraphIndex": test, "bodySubgraphIndex": body}
    _, y = net.op("WHILE", [net.constant(0), real], "int32", "While", results=2, **indices)
    vars(net.graph.tensors[y]).update(type=litert.TensorType.FLOAT32, shape=[1, 8])
    return net


def with_a_variable():
    net, doubled = doubling_net()

    def handle():
        return net.op("VAR_HANDLE", [], "resource", "VarHandle", sharedName="total")

    def start():
        net.op("ASSIGN_VARIABLE", [handle(), net.constant(np.ones((1, 8)), F32)], F32, results=0)
        return []

    net.op("CALL_ONCE", [], F32, "CallOnce", results=0, initSubgraphIndex=net.function(start))
    total = handle()
    terms = [
        net.op(*each, F32, shape=[1, 8])
        for each in [("READ_VARIABLE", [total]), ("DEQUANTIZE", [doubled])]
    ]
    y = net.op("ADD", terms, F32, shape=[1, 8])
    net.op("ASSIGN_VARIABLE", [total, y], F32, results=0)
    net.graph.outputs = [y]
    return net


def with_a_variable_tensor():
    net, doubled = doubling_net()
    weights = [net.constant(np.full(shape, 0.1), F32) for shape in ([2, 8], [2, 2], [2])]
    operands = [net.op("DEQUANTIZE", [doubled], F32, shape=[1, 8]), *weights]
    net.op("RNN", [*operands, net.tensor(F32, [1, 2], isVariable=True)], F32, "RNN", shape=[1, 2])
    return net


def with_detections():
    net, doubled = doubling_net()
    real = net.op("DEQUANTIZE", [doubled], F32, shape=[1, 8])
    boxes = net.op("RESHAPE", [real, [1, 2, 4]], F32, shape=[1, 2, 4])
    anchors = net.constant([[0.2, 0.2, 0.1, 0.1], [0.7, 0.7, 0.1, 0.1]], F32)
    net.op(operators.DETECTION, [boxes, boxes, anchors], F32, results=4)
    counts = {"max_detections": 2, "max_classes_per_detection": 1, "num_classes": 4}
    limits = {"nms_score_threshold": -9.0, "nms_iou_threshold": 0.9}
    scales = {f"{side}_scale": 10.0 for side in "xyhw"}
    net.graph.operators[-1].customOptions = list(flexbuffers.Dumps(counts | limits | scales))
    return net
