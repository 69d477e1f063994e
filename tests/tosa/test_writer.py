import subprocess
from pathlib import Path

import numpy as np
import pytest
import tosa_tools
from tosa_tools import tosa_serializer as ts

from tosa_lower.tosa import writer
from tosa_lower.tosa.builder import BlockBuilder
from tosa_lower.tosa.ir import DType
from tosa_lower.tosa.reader import deserialize
from tosa_lower.tosa.reference import run_reference
from tosa_lower.tosa.writer import serialize

TRANSLATE = Path(next(iter(tosa_tools.__path__))) / "bin" / "tosa-translate"


def as_mlir(data, folder):
    path = folder / "m.tosa"
    path.write_bytes(data)
    command = [TRANSLATE, "--deserialize", path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("graph", ["network", "loop"])
def test_a_joined_file_is_the_same_graph_to_mlir(graph, request, monkeypatch, tmp_path):
    block = request.getfixturevalue(graph)
    whole = serialize(block)
    monkeypatch.setattr(writer, "_CALLS_PER_PART", 3)
    monkeypatch.setattr(writer, "_LIBRARY_CONSTANT_BYTES", 0)
    monkeypatch.setattr(writer, "_SHARED_CONSTANT_BYTES", 128)
    joined = serialize(block)
    assert joined != whole
    assert as_mlir(joined, tmp_path) == as_mlir(whole, tmp_path)


def test_a_long_graph_is_one_block_and_always_the_same_bytes():
    b = BlockBuilder()
    x = b.input("x", (1,), DType.INT32)
    for step in range(1200):
        x = b.add(x, step)
    data = serialize(b.finish(x))
    assert data == serialize(b.finish(x))
    assert run_reference(data, [np.array([5], np.int32)])[0] == 5 + sum(range(1200))
    library = ts.TosaSerializer("")
    assert library.deserializeFlatbuffer(data)
    assert library.getGraphTosaVersion().to_string() == "1.0.0"
    assert [[block.name for block in r.basicBlocks] for r in library.regions] == [["main"]]


@pytest.mark.parametrize("dtype", [DType.BOOL, DType.INT8, DType.INT32, DType.FP16], ids=str)
def test_attached_constants_keep_their_values(dtype, monkeypatch):
    monkeypatch.setattr(writer, "_LIBRARY_CONSTANT_BYTES", 0)
    b = BlockBuilder()
    weights = b.constant(np.random.default_rng(0).integers(-7, 8, (31, 33)).T, dtype)
    data = serialize(b.finish(b.unary("IDENTITY", weights)))
    assert np.array_equal(run_reference(data, [])[0], weights.data)


def test_ports_keep_their_names_and_never_share_one():
    b = BlockBuilder()
    x = b.input("t0", (1,), DType.INT32)
    y, fixed = b.add(x, 1), b.constant(1, DType.INT32)
    y.name, fixed.name = "t0", "fixed"
    data = serialize(b.finish(y, fixed))
    block = deserialize(data, "m.tosa")
    assert (block.inputs[0].name, block.outputs[1].name) == ("t0", "fixed")
    assert run_reference(data, [np.array([5], np.int32)]) == [6, 1]
