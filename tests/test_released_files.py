"""Files that a release wrote still open, whole. Each release that changes a format adds a folder.

The expected results are onnxruntime's for 0.1.0, the TOSA reference model's for the generated
graphs in its `doubtful`, and LiteRT's for 0.2.0.
"""

from pathlib import Path

import numpy as np
import pytest

from support.command import command
from tosa_lower import Port
from tosa_lower.ethosu import sim
from tosa_lower.export import programs

RELEASED = Path(__file__).parent / "released"
FIRST = RELEASED / "0.1.0"
LATER_FILES = sorted(path for path in RELEASED.glob("0.2.0/*") if len(path.suffixes) == 1)
NHWC = (0, 2, 3, 1)


@pytest.mark.parametrize("name", ["model.tosa", "program.npz", "program.tflite"])
def test_it_runs(name, tmp_path):
    results = tmp_path / "out.npz"
    outcome = command("run", FIRST / name, "--inputs", FIRST / "inputs.npz", "-o", results)
    assert outcome.status == 0
    expected = np.load(FIRST / "expected.npz")["scores"]
    np.testing.assert_array_equal(np.load(results)["scores"], expected)


@pytest.mark.parametrize("name", ["program.npz", "program.tflite"])
def test_its_ports_are_described(name):
    program = programs.from_bytes((FIRST / name).read_bytes(), name)
    assert [placed.port for placed in (*program.inputs, *program.outputs)] == [
        Port("image:0", (1, 6, 5, 3), "uint8", 2**-8, 0, NHWC),
        Port("scores", (1, 4, 3, 4), "int8", float(np.float32(0.0213)), 3, NHWC),
    ]


def run_as_expected(path, folder):
    inputs, expected = (path.with_suffix(f".{side}.npz") for side in ("inputs", "expected"))
    outcome = command("run", path, "--inputs", inputs, "-o", folder / "out.npz")
    assert outcome.status == 0
    results = np.load(folder / "out.npz").values()
    for found, wanted in zip(results, np.load(expected).values(), strict=True):
        np.testing.assert_array_equal(found, wanted, path.name)
    return outcome


@pytest.mark.parametrize("path", LATER_FILES, ids=lambda path: path.name)
def test_state_cpu_operators_u85_and_cop2_run(path, tmp_path):
    assert "warning" not in run_as_expected(path, tmp_path).err


def test_programs_that_break_only_precautions_run_with_a_warning(tmp_path):
    samples = sorted((FIRST / "doubtful").glob("*.inputs.npz"))
    assert samples
    for inputs in samples:
        path = Path(str(inputs).replace(".inputs.", "."))
        outcome = run_as_expected(path, tmp_path)
        assert "warning" in outcome.err and "Compile it again" in outcome.err
        program = programs.from_bytes(path.read_bytes(), path.name)
        with pytest.warns(sim.DoubtfulStream):
            sim.run(program, list(np.load(inputs).values()))
        with pytest.raises(sim.IllegalStream):
            sim.Simulator(program, strict=True)
