"""Detectors as products ship them, against LiteRT and against Vela's figures."""

import os
from pathlib import Path

import pytest

import tosa_lower
from support.stateful_models import assert_sequence, frames_for, litert_sequence
from support.tflite_models import reference_interpreter

VELA = {
    "traffic_model": (1, 2_036_912, 12_590_868),
    "movenet_lightning": (29, 1_110_272, 7_910_526),
    "posenet": (1, 3_415_232, 15_291_865),
}
"""CPU operators, SRAM and cycles of 5.3.0's Performance, from benchmarks/cpu_operators.py."""


@pytest.mark.parametrize("name", VELA)
def test_the_same_interface_and_results_at_no_more_cost_than_velas(name):
    if "TOSA_LOWER_SHARED" not in os.environ:
        pytest.skip("set TOSA_LOWER_SHARED to the folder that holds field/")
    data = Path(os.environ["TOSA_LOWER_SHARED"], "field", f"{name}.tflite").read_bytes()
    compiled = tosa_lower.compile(data, "ethos-u55-128", io="model")
    operators, sram, cycles = VELA[name]
    assert len(compiled.program.cpu_operators) <= max(operators // 2, 1)
    assert compiled.sram_bytes <= sram
    assert compiled.cycles <= cycles
    source = reference_interpreter(data)
    own = (*source.get_input_details(), *source.get_output_details())
    ports = (*compiled.inputs, *compiled.outputs)
    assert [(port.name, port.dtype) for port in ports] == [
        (each["name"], each["dtype"].__name__) for each in own
    ]
    if name != "posenet":  # whose decoder LiteRT lacks
        frames = frames_for(compiled.inputs, 1)
        assert_sequence(compiled.run_each(frames), litert_sequence(data, frames))
