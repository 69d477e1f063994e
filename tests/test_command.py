import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.command import command
from support.onnx_models import Net, run_onnxruntime
from tosa_lower.export import programs
from tosa_lower.report import operators

TARGET = ("--target", "ethos-u55-128")
NAME = "serving/in:0"
IMAGE = np.random.default_rng(0).random((1, 3, 8, 6), np.float32)


def classifier(dims=IMAGE.shape):
    net = Net()
    x = net.dq(net.q(net.input(IMAGE, NAME), 1 / 255, 0, "uint8"), 1 / 255, 0, "uint8")
    kernel = np.random.default_rng(1).integers(-127, 128, (5, 3, 3, 3), np.int8)
    y = net.op("Conv", x, net.weights(kernel, 0.004), name="conv")
    y = net.dq(net.q(y, 0.02, 3), 0.02, 3)
    model = net.model(y, net.op("ArgMax", y, axis=1, keepdims=0))
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info(NAME, 1, dims))
    return model


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(classifier(), "model.onnx")
    np.savez("in.npz", **{NAME: IMAGE})


@pytest.mark.parametrize(
    ("stage", "shown", "absent"),
    [
        ("layers", "Dequantize(", "CONV"),
        ("optimised", "Conv2d(", "Dequantize("),
        ("tosa", "CONV2D", "Conv2d"),
        ("network", "conv", "CONV2D"),
        ("schedule", "conv", "CONV2D"),
        ("stream", "STOP", "CONV2D"),
    ],
)
def test_inspect_shows_each_stage(stage, shown, absent):
    text = command("inspect", "model.onnx", "--stage", stage, *TARGET).out
    assert shown in text and absent not in text


def test_inspect_says_why_a_stage_does_not_exist():
    assert "needs --target" in command("inspect", "model.onnx", "--stage", "network").err
    command("model.onnx", "-o", "model.tosa")
    assert "has no layers" in command("inspect", "model.tosa", "--stage", "layers").err


def test_lower_inspect_and_run():
    assert command("model.onnx", "-o", "model.tosa").status == 0
    assert "CONV2D" in command("inspect", "model.tosa").out
    assert command("run", "model.tosa", "--inputs", "in.npz", "-o", "out.npz").status == 0
    wanted = run_onnxruntime(classifier(), {NAME: IMAGE})
    for got, expected in zip(np.load("out.npz").values(), wanted, strict=True):
        np.testing.assert_allclose(got, expected, atol=0.021)


def test_the_report_describes_the_ports():
    command("model.onnx", "-o", "m.tflite", *TARGET, "--layout", "nhwc", "--report", "r.json")
    report = json.loads(Path("r.json").read_text())
    scale = pytest.approx(1 / 255)
    assert report["inputs"] == [
        {
            "name": NAME,
            "shape": [1, 8, 6, 3],
            "dtype": "uint8",
            "scale": scale,
            "zero_point": 0,
            "permutation": [0, 2, 3, 1],
        }
    ]
    assert [(y["dtype"], y["shape"]) for y in report["outputs"]] == [
        ("int8", [1, 6, 4, 5]),
        ("int32", [1, 6, 4]),
    ]
    assert min(report[key] for key in ("sram_bytes", "flash_bytes", "cycles")) > 0


@pytest.mark.parametrize("output", ["m.tflite", "m.npz"])
@pytest.mark.parametrize("backend", ["native", "vela"])
def test_a_program_runs_on_the_simulator(output, backend):
    assert command("model.onnx", "-o", output, *TARGET, "--backend", backend).status == 0
    assert "CONV" in command("inspect", output).out
    assert command("run", output, "--inputs", "in.npz", "-o", "out.npz").status == 0
    (scores, _), (wanted, _) = (
        np.load("out.npz").values(),
        run_onnxruntime(classifier(), {NAME: IMAGE}),
    )
    np.testing.assert_allclose((scores - 3.0) * 0.02, wanted, atol=0.021)


def test_a_saved_tosa_compiles_to_the_same_stream():
    for source, output in (("model.onnx", "m.tosa"), ("model.onnx", "a.npz"), ("m.tosa", "b.npz")):
        assert command(source, "-o", output, *TARGET).status == 0
    a, b = (programs.from_bytes(Path(name).read_bytes(), name) for name in ("a.npz", "b.npz"))
    assert (a.stream.payload, a.stream.constants) == (b.stream.payload, b.stream.constants)
    assert b.inputs[0].port.dtype == "uint8"


@pytest.mark.parametrize("options", [("m.tosa",), ("m.tflite", *TARGET), ("m.c", *TARGET)])
def test_every_run_gives_the_same_bytes_and_prints_only_the_summary(options):
    results = set()
    for seed in "12":
        words = [Path(sys.executable).with_name("tosa-lower"), "model.onnx", "-o", *options]
        done = subprocess.run(
            words, env={**os.environ, "PYTHONHASHSEED": seed}, capture_output=True, check=True
        )
        assert (
            done.stdout.startswith(b"input") and not done.stderr and b"WARNING" not in done.stdout
        )
        results.add(Path(options[0]).read_bytes())
    assert len(results) == 1


def test_dynamic_dimensions():
    onnx.save(classifier(["N", 3, 8, 6]), "batch.onnx")
    assert "taken as 1" in command("batch.onnx", "-o", "m.tosa").out
    onnx.save(classifier([-1, 3, "?", "width"]), "free.onnx")
    refused = command("free.onnx", "-o", "m.tosa")
    assert refused.status == 1 and f"--input-shape {NAME}=N,3,N,N" in refused.err
    assert (
        "[2, 5, 7, 7]"
        in command("free.onnx", "-o", "m.tosa", "--input-shape", f"{NAME}=2,3,9,9").out
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("-o", "m.tflite"), "add --target"),
        (("-o", "m.bin"), ".tosa, .tflite, .npz, .c"),
        (("-o", "m.tosa", "--sram", "1M"), "--sram needs --target"),
        (("-o", "m.npz", "--target", "u55"), "ethos-u55-128"),
        (("-o", "m.npz", *TARGET, "--sram", "lots"), "512K"),
        (("-o", "m.tosa", "--input-shape", "x=1"), NAME),
        (("-o", "m.tosa", "--input-shape", f"{NAME}=1,4,8,6"), "does not fit"),
    ],
)
def test_a_wrong_call_exits_with_2(words, message):
    outcome = command("model.onnx", *words)
    assert outcome.status == 2 and message in outcome.err


def test_too_little_sram_says_how_much_is_needed():
    outcome = command("model.onnx", "-o", "m.npz", *TARGET, "--sram", "64")
    assert outcome.status == 1 and "least" in outcome.err and not Path("m.npz").exists()


@pytest.mark.parametrize("suffix", [".onnx", ".tosa", ".tflite"])
@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        (b"<!DOCTYPE html><title>404</title>", "not a"),
        (classifier().SerializeToString()[:300], "cut short"),
        (b"\x10\0\0\0TOSA" + bytes(3), ""),
        (b"\x10\0\0\0TFL3" + bytes(3), ""),
        (None, "No such file"),
    ],
    ids=["empty", "lfs", "html", "onnx", "tosa", "tflite", "missing"],
)
def test_a_bad_model_file_is_named_and_leaves_the_output_alone(suffix, contents, cause):
    if contents is not None:
        Path(f"bad{suffix}").write_bytes(contents)
    Path("m.tosa").write_text("earlier")
    outcome = command(f"bad{suffix}", "-o", "m.tosa")
    assert outcome.status == 1 and f"bad{suffix}" in outcome.err and cause in outcome.err
    assert Path("m.tosa").read_text() == "earlier"


def test_a_mislabelled_model_is_read_by_its_content():
    Path("model.onnx").rename("model.tflite")
    assert command("model.tflite", "-o", "m.tosa").status == 0


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [
        (OSError(28, "No space left on device"), 1, "r.json: cannot write it: No space"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_a_full_disk_or_ctrl_c_leaves_every_earlier_output(monkeypatch, failure, status, message):
    Path("m.tosa").write_text("earlier")
    before, write = sorted(Path().iterdir()), Path.write_bytes

    def fail_on_the_report(path, data):
        write(path, data[:10])
        if data.startswith(b"{"):
            raise failure

    monkeypatch.setattr(Path, "write_bytes", fail_on_the_report)
    outcome = command("model.onnx", "-o", "m.tosa", "--report", "r.json")
    assert outcome.status == status and message in outcome.err
    assert Path("m.tosa").read_text() == "earlier" and sorted(Path().iterdir()) == before


def test_an_unwritable_output():
    outcome = command("model.onnx", "-o", "model.onnx/m.tosa")
    assert outcome.status == 1 and "m.tosa: cannot write it" in outcome.err


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({NAME: IMAGE.transpose(0, 2, 3, 1)}, "[1, 3, 8, 6], not [1, 8, 6, 3]"),
        ({"a": IMAGE, "b": IMAGE}, NAME),
        ({NAME: np.array([{}], object)}, "in.npz"),
    ],
)
def test_run_refuses_wrong_arrays(arrays, message):
    command("model.onnx", "-o", "m.tosa")
    np.savez("in.npz", **arrays)
    outcome = command("run", "m.tosa", "--inputs", "in.npz", "-o", "out.npz")
    assert outcome.status and message in outcome.err


def test_the_operator_page_is_current():
    page = (Path(__file__).parents[1] / "docs" / "operators.md").read_text()
    assert page == operators.page(), "run `make generated`"
    assert command("ops").out in page
    for target, other in (("ethos-u65-256", "Ethos-U85"), ("ethos-u85-256", "Ethos-U55")):
        listed = command("ops", "--target", target).out
        assert "TOSA operators" in listed and other not in listed
        assert all(section in page for section in listed.split("## "))


@pytest.mark.parametrize("victim", ["m.npz", "in.npz"])
def test_run_does_not_replace_what_it_reads(victim):
    assert command("model.onnx", "-o", "m.npz", *TARGET).status == 0
    before = Path(victim).read_bytes()
    outcome = command("run", "m.npz", "--inputs", "in.npz", "-o", victim)
    assert outcome.status == 2 and "would replace" in outcome.err
    assert Path(victim).read_bytes() == before


def test_unsigned_pixels_are_not_taken_for_a_signed_inputs_bits():
    net = Net()
    onnx.save(net.model(net.op("Relu", net.quantized_input(np.int8([1, 2]), 0.1))), "model.onnx")
    np.save("pixels.npy", np.uint8([200, 3]))
    assert command("model.onnx", "-o", "m.npz", *TARGET).status == 0
    outcome = command("run", "m.npz", "--inputs", "pixels.npy", "-o", "out.npz")
    assert outcome.status == 2 and "cannot hold these uint8" in outcome.err


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert command("--version").out == f"tosa-lower {project['version']}\n"
