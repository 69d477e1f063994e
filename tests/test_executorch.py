"""With a stand-in for ExecuTorch's one module that we rely on, and with the real one if present."""

import runpy
import struct
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import tosa_lower
from support.command import command
from support.pte_files import blob, pte_file
from support.stateful_models import accumulator
from tosa_lower import Builder, Quantization
from tosa_lower.executorch import compiling

CALLER = """
from pathlib import Path
import numpy as np
vela = None

def vela_compile(tosa, flags):
    Path("out.tosa").write_bytes(tosa)
    vela.main([*flags, "--output-format=raw", "--output-dir=output", "out.tosa"])
    return dict(np.load("output/out_vela.npz"))
"""
FLAGS = ["--accelerator-config=ethos-u55-128", "--config=Arm/vela.ini", "--verbose-all"]
IMAGE = np.random.default_rng(1).integers(-128, 128, (1, 32, 32, 4), np.int8)


@pytest.fixture(scope="module")
def lowered():
    b, q = Builder(), Quantization(0.05, 0)
    x = b.input("x", IMAGE.shape, q)
    for outputs in (64, 4):
        weights = np.random.default_rng(0).integers(-9, 9, (outputs, 3, 3, x.shape[3]), np.int8)
        x = b.quantize(b.conv2d(x, b.weights(weights, 0.01), padding="same"), q)
    return tosa_lower.lower(b.finish({"y": x}), target="ethos-u55-128")


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(source=CALLER):
        folder = tmp_path / "executorch/backends/arm"
        folder.mkdir(parents=True)
        (tmp_path / "executorch/__init__.py").touch()
        (tmp_path / "executorch/version.py").write_text("__version__ = '9.9'")
        (folder / "arm_vela.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        return import_module("executorch.backends.arm.arm_vela")

    def loaded():
        return [name for name in sys.modules if name.partition(".")[0] == "executorch"]

    monkeypatch.chdir(tmp_path)
    for name in loaded():
        monkeypatch.delitem(sys.modules, name)
    yield install
    for name in loaded():
        del sys.modules[name]


def test_the_goal_reaches_each_delegate_and_vela_is_put_back(install, lowered, capsys):
    caller = install()
    with compiling() as fast:
        caller.vela_compile(lowered.tosa, FLAGS)
    with compiling(sram=fast[0].sram_bytes // 2) as small:
        arrays = caller.vela_compile(lowered.tosa, FLAGS)
    assert arrays["scratch_shape"][0] == small[0].sram_bytes <= fast[0].sram_bytes // 2
    assert caller.vela is None and not capsys.readouterr().out


@pytest.mark.parametrize(
    ("flag", "goal", "message"),
    [
        ("--new-in-vela-6", {}, "--new-in-vela-6"),
        ("--optimise=Magic", {}, "--optimise"),
        ("--timing", {"sram": 16}, "does not fit"),
    ],
)
def test_a_failure_is_raised_since_the_status_is_ignored(install, lowered, flag, goal, message):
    caller = install()
    with pytest.raises(tosa_lower.Error, match=message), compiling(**goal):
        caller.vela_compile(lowered.tosa, [*FLAGS, flag])


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
def test_a_delegate_keeps_its_state_in_the_persistent_region(install, target):
    caller, tosa = install(), accumulator(np.int32([7, -100_000]))
    flags = [*FLAGS, f"--accelerator-config={target}", "--memory-mode=Shared_Sram"]
    with pytest.raises(tosa_lower.Error, match="set_delegate_mutable_buffers"), compiling():
        caller.vela_compile(tosa, flags)
    with compiling() as delegates:
        arrays = caller.vela_compile(tosa, [*flags, "--separate-persistent-region"])
    assert set(arrays["variable_region"]) == {5} and not any(arrays["variable_data"])
    with pytest.raises(tosa_lower.UsageError, match="persistent region"):
        delegates[0].save("m.tflite")

    state = {"persistent_size": struct.pack("<I", 32)}
    Path("m.pte").write_bytes(pte_file(blob(arrays, **state)))
    np.save("x.npy", np.int32([[1, 2], [30, 40]]).reshape(2, 1, 1, 1, 1, 1, 2))
    assert command("run", "m.pte", "--inputs", "x.npy", "-o", "y.npz").status == 0
    assert np.load("y.npz")["output_0"].ravel().tolist() == [7, -100_000, 8, -99_998]

    Path("m.pte").write_bytes(pte_file(blob(arrays, **state, persistent_init=b"\1" * 32)))
    assert "a first value" in command("run", "m.pte", "--inputs", "x.npy", "-o", "y.npz").err


def test_a_version_that_calls_its_compiler_another_way_is_refused(install):
    install("import subprocess\nvela = 'vela'")
    with pytest.raises(tosa_lower.Error, match=r"ExecuTorch 9\.9 does not call"), compiling():
        pass


def test_a_ptes_delegates_run_and_are_listed(install, lowered):
    caller = install()
    with compiling():
        data = blob(caller.vela_compile(lowered.tosa, FLAGS))
    Path("m.pte").write_bytes(pte_file(data, data))
    np.save("x.npy", IMAGE[None, None])
    assert command("inspect", "m.pte").out.count("; ethos-u55-128") == 2
    run = ("run", "m.pte", "--inputs", "x.npy", "-o", "y.npz")
    assert "--delegate a number from 0 to 1" in command(*run).err
    assert command(*run, "--delegate", 1).status == 0
    np.testing.assert_array_equal(np.load("y.npz")["output_0"][0, 0], lowered.run([IMAGE])["y"])

    for length in range(8, len(data), 97):
        Path("cut.pte").write_bytes(pte_file(data[:length]))
        assert command("inspect", "cut.pte").status == (length < len(data) - 32)


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
def test_the_example_agrees_with_pytorch(tmp_path, target):
    pytest.importorskip("executorch.exir", reason="install the `executorch` extra")
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/executorch_pte.py"))
    assert example["main"](tmp_path / "m.pte", target) <= 1
