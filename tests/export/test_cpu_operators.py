"""Running programs that leave operators to the CPU. LiteRT runs their sources."""

import random
import subprocess
import sys
from contextlib import suppress
from copy import copy
from dataclasses import replace

import numpy as np
import pytest

from support import streams
from support.linked_programs import (
    F32,
    I8,
    doubling_net,
    linked,
    unpack,
    with_a_float_tail,
    with_a_loop,
    with_a_variable,
    with_a_variable_tensor,
    with_detections,
)
from support.mutation import mutated
from support.tflite_models import Net, reference_interpreter, run_litert
from tosa_lower.base.ports import Port
from tosa_lower.cli import main
from tosa_lower.errors import Error
from tosa_lower.ethosu import sim
from tosa_lower.ethosu.hw.program import UNPLANNED, CpuOperator, Placement, Program
from tosa_lower.export import micro_kernels, programs, tflite
from tosa_lower.formats.tflite import operators
from tosa_lower.pipeline.running import ProgramRunner, random_inputs

MODELS = [with_a_float_tail, with_a_loop, with_a_variable, with_a_variable_tensor, with_detections]


def assert_runs_as_the_source(program, source):
    simulator, inputs = sim.Simulator(program), [each.port for each in program.inputs]
    for _ in range(2):
        interpreter = reference_interpreter(source)
        interpreter.allocate_tensors()
        for frame in range(3):
            arrays = random_inputs(inputs, frame)
            for port, x in zip(interpreter.get_input_details(), arrays, strict=True):
                interpreter.set_tensor(port["index"], x)
            interpreter.invoke()
            for port, y in zip(
                interpreter.get_output_details(), simulator.run(arrays), strict=True
            ):
                np.testing.assert_array_equal(y, interpreter.get_tensor(port["index"]), strict=True)
        simulator.reset()


@pytest.mark.parametrize("model", MODELS)
def test_a_stored_program_runs_as_its_source_over_several_frames(model, stream):
    source = model().to_bytes()
    program = linked(source, stream)
    stored = programs.from_bytes(tflite.to_bytes(program), "m.tflite")
    assert stored.segments == program.segments
    assert_runs_as_the_source(stored, source)


@pytest.mark.parametrize("core", [(), ("--debug-force-legacy-core",)])
def test_velas_streams_and_operators_run(core, tmp_path):
    net, y = doubling_net()
    shape = {"shape": [1, 8]}
    y = net.op(
        "QUANTIZE",
        [net.op("SIN", [net.op("DEQUANTIZE", [y], F32, **shape)], F32, **shape)],
        I8,
        **shape,
    )
    net.op("ADD", [y, 1], I8, "Add", **shape)
    (tmp_path / "m.tflite").write_bytes(net.to_bytes())
    command = [sys.executable, "-m", "ethosu.vela", "m.tflite", *core]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    program = programs.from_bytes((tmp_path / "output/m_vela.tflite").read_bytes(), "m")
    assert (len(program.streams), len(program.cpu_operators)) == (2, 3)
    assert_runs_as_the_source(program, net.to_bytes())


def test_the_command_runs_and_inspects_a_program(stream, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, x = with_a_float_tail().to_bytes(), np.arange(8, dtype=np.int8).reshape(1, 8)
    (tmp_path / "m.tflite").write_bytes(tflite.to_bytes(linked(source, stream)))
    np.save("x.npy", x)
    run = ["run", "m.tflite", "--inputs", "x.npy", "-o", "y.npz"]
    assert main(run) == main(["inspect", "m.tflite"]) == 0
    np.testing.assert_array_equal(np.load("y.npz")["t3"], run_litert(source, [x])[0])
    assert "on the CPU: 'MUL'" in capsys.readouterr().out
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    assert main(run) != 0
    assert "pip install ai-edge-litert" in capsys.readouterr().err


def test_the_command_carries_the_cpus_variables_through_stacked_frames(
    stream, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.tflite").write_bytes(
        tflite.to_bytes(linked(with_a_variable().to_bytes(), stream))
    )
    np.save("x.npy", np.full((3, 1, 8), 13, np.int8))  # 0.5, which is doubled
    assert main(["run", "m.tflite", "--inputs", "x.npy", "-o", "y.npz"]) == 0
    (totals,) = np.load("y.npz").values()
    np.testing.assert_allclose(totals[:, 0, 0], [2, 3, 4])


def test_a_result_of_unforeseen_shape_is_given_unless_it_was_planned(stream):
    net, doubled = doubling_net()
    net.op("WHERE", [doubled], "int64", shape=[1, 2])
    program, x = linked(net.to_bytes(), stream), np.full((1, 8), 9, np.int8)
    with pytest.raises(Error, match=r"'t2' turns out as int64 \[8, 2\]"):
        sim.run(program, [x])
    free = (replace(program.outputs[0], offset=UNPLANNED),)
    segments = stream, replace(program.segments[1], outputs=free)
    data = tflite.to_bytes(replace(program, segments=segments, outputs=free))
    (result,) = ProgramRunner(programs.from_bytes(data, "m.tflite")).run_each([[x]])
    assert result["t2"].tolist() == [[0, column] for column in range(8)]


def test_a_custom_operator_without_a_kernel_is_named(stream):
    net, doubled = doubling_net()
    net.op("Decoder", [doubled], F32)
    with pytest.raises(Error, match=r"Decoder 't2': .* LiteRT has no kernel.*--cut-output"):
        sim.run(linked(net.to_bytes(), stream), [np.zeros((1, 8), np.int8)])


def test_a_plan_that_loses_a_tensor_is_found(stream):
    program = linked(with_a_float_tail().to_bytes(), stream)
    first, dequantize, multiply = program.segments
    assert not sim.check(program)
    square = replace(multiply.outputs[0], offset=multiply.inputs[0].offset + 16)
    segments = first, dequantize, replace(multiply, outputs=(square,))
    findings = sim.check(replace(program, segments=segments, outputs=dequantize.outputs))
    assert [each.where for each in findings] == ["tensor 't2'", "MUL 't3'"]


def test_new_operators_run_on_litert():
    tokens, real = Port("tokens", (2,), "int32"), Port("real", (2, 3), F32)
    rows, wide = Port("rows", (2, 3), "int8", 0.5, 1), Port("wide", (2, 3), "int16", 0.125, 0)
    table = np.arange(12).reshape(4, 3)
    made = [
        operators.gather(table, tokens, rows),
        operators.conversion(rows, real),
        operators.conversion(real, wide),
    ]
    places = [(Placement(port, 64 * at),) for at, port in enumerate([tokens, rows, real, wide])]
    segments = [
        CpuOperator(x, inputs=places[at], outputs=places[at + 1]) for at, x in enumerate(made)
    ]
    program = Program(tuple(segments), 256, inputs=places[0], outputs=places[-1])
    (result,) = run_litert(tflite.to_bytes(program), [np.int32([3, 1])])
    np.testing.assert_array_equal(result, (table[[3, 1]] - 1) * 4)
    assert not micro_kernels.missing_kernels(program)


@pytest.mark.parametrize("model", [with_a_loop, with_a_variable, with_detections])
def test_a_damaged_program_is_listed_and_loaded_or_refused(model, stream):
    data, rng, count = tflite.to_bytes(linked(model().to_bytes(), stream)), random.Random(0), 0
    for _ in range(100):
        with suppress(Error):
            program = programs.from_bytes(mutated(data, rng), "m.tflite")
            sim.disassemble(program)
            sim.Simulator(program, strict=True)
            count += 1
    assert 0 < count < 100


def test_subgraphs_that_would_crash_litert_are_refused(stream):
    net = with_a_loop()
    test, body = net.model.subgraphs[1:]
    comparison = test.operators.pop()
    with pytest.raises(Error, match="'t3' is read before anything produces it"):
        programs.from_bytes(tflite.to_bytes(linked(net.to_bytes(), stream)), "m.tflite")
    test.operators.append(comparison)
    body.operators.append(replace_operands(net.graph.operators[-1], body.inputs))
    with pytest.raises(Error, match="call each other without end"):
        programs.from_bytes(tflite.to_bytes(linked(net.to_bytes(), stream)), "m.tflite")


def replace_operands(operator, tensors):
    changed = copy(operator)
    changed.inputs = changed.outputs = tensors
    return changed


def test_a_variable_in_the_arena_lasts_as_vela_means_it_to():
    """Such a variable is an operand of the operator, and starts at its zero point."""
    delay = streams.program(
        streams.dma(64, streams.RESULT, 64),
        streams.dma_wait(),
        streams.dma(0, 64, 64),
        output=((64,), "int8"),
    )
    ports = Port("x", (64,), "int8"), Port("last", (64,), "int8", 0.5, -7)
    inputs = Placement(ports[0], 0), Placement(ports[1], 64)
    net = Net()
    net.model = unpack(tflite.to_bytes(streams.altered(delay, inputs=inputs)))
    (graph,) = net.model.subgraphs
    graph.inputs, graph.tensors[1].isVariable = [0], True
    net.model.metadata.pop()
    simulator = sim.Simulator(programs.from_bytes(net.to_bytes(), "m.tflite"))
    frames = [np.full(64, n, np.int8) for n in (1, 2)]
    assert [simulator.run([x])[0][0] for x in frames] == [-7, 1]
    simulator.reset()
    assert simulator.run(frames[:1])[0][0] == -7
