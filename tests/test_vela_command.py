"""`tosa-lower vela` against Vela itself: the same words give files of the same names and form."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tosa_lower
import tosa_lower.vela
from support.command import command
from support.cpu_models import INT8, conv
from support.tflite_models import Net, run_litert
from tosa_lower.ethosu import sim
from tosa_lower.ethosu.hw import payload
from tosa_lower.export import programs

BOARD = """
[System_Config.Mine]
core_clock=400e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
Sram_burst_length=32
OffChipFlash_clock_scale=0.015625
OffChipFlash_burst_length=32
[Memory_Mode.Shared]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0
"""
MINE = "--config ./board.ini --system-config Mine --memory-mode Shared"
LINUX = "--accelerator-config ethos-u65-256 --cop-format COP2 --separate-io-regions"
INPUTS = [
    np.random.default_rng(seed).integers(-128, 128, (1, 15, 15, 5), np.int8) for seed in (1, 2)
]


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """Two inputs and two outputs, whose sizes are no multiples of 16."""
    monkeypatch.chdir(tmp_path)
    net, kind = Net(), ("int8", 0.05, 3)
    a, b = (net.input(kind, (1, 15, 15, 5)) for _ in range(2))
    total = net.op("ADD", [a, b], kind, "Add", shape=(1, 15, 15, 5))
    most = net.op("MAXIMUM", [total, a], kind, shape=(1, 15, 15, 5))
    least = net.op("MINIMUM", [total, b], kind, shape=(1, 15, 15, 5))
    net.graph.outputs = [most, least]
    Path("my.net.tflite").write_bytes(net.to_bytes())
    Path("board.ini").write_text(BOARD)
    return net.to_bytes()


def both(options):
    """Our output folder and Vela's."""
    words = ["my.net.tflite", *options.split()]
    outcome = command("vela", *words, "--output-dir=new/ours")
    assert outcome.status == 0, outcome.err
    vela = [sys.executable, "-m", "ethosu.vela", *words, "--output-dir=theirs"]
    subprocess.run(vela, check=True, capture_output=True)
    return Path("new/ours"), Path("theirs")


def summary(folder):
    (path,) = folder.glob("*_summary_*.csv")
    return next(csv.DictReader(path.read_text().splitlines()))


def program(folder):
    (path,) = folder.glob("*_vela.*")
    return programs.from_bytes(path.read_bytes(), path.name)


@pytest.mark.parametrize(
    "options",
    [
        "",
        f"--accelerator-config ethos-u55-64 {MINE} --optimise Size",
        f"--accelerator-config=ethos-u55-128 {MINE} --arena-cache-size=2097152 --cop-format=COP1",
        "--accelerator-config ethos-u85-256 --output-format raw",
        LINUX,
        f"{LINUX} --output-format raw",
    ],
)
def test_the_files_are_named_and_laid_out_as_velas(model, options):
    ours, theirs = both(options)
    assert {path.name for path in ours.iterdir()} == {path.name for path in theirs.iterdir()}
    mine, wanted = summary(ours), summary(theirs)
    assert list(mine) == list(wanted)
    named = ("network", "accelerator_configuration", "system_config", "memory_mode")
    for column in (*named, "core_clock", "weights_storage_area", "feature_map_storage_area"):
        assert mine[column] == wanted[column]
    if "u55" in options:
        assert mine["arena_cache_size"] == wanted["arena_cache_size"]
    assert float(mine["inference_time"]) == int(mine["cycles_npu"]) / float(mine["core_clock"])

    for folder in (ours, theirs):
        compiled = program(folder)
        feeds = [
            x.reshape(each.port.shape) for x, each in zip(INPUTS, compiled.inputs, strict=True)
        ]
        for got, y in zip(sim.run(compiled, feeds), run_litert(model, INPUTS), strict=True):
            np.testing.assert_array_equal(got.ravel(), y.ravel())


def test_separate_regions_and_the_cop2_header_are_velas():
    ours, theirs = map(program, both(f"{LINUX} --output-format raw"))
    places = [{(p.region, p.offset) for _, p in each.placements()} for each in (ours, theirs)]
    assert places[0] == places[1]
    words = payload.unwrap(theirs.stream.payload)
    assert payload.as_cop2(payload.wrap(*words), theirs.fast_bytes, True) == theirs.stream.payload


def test_the_memory_figures_are_the_programs():
    assert tosa_lower.vela.main(["my.net.tflite"]) == 0
    compiled, row = program(Path("output")), summary(Path("output"))
    assert float(row["sram_memory_used"]) * 1024 == compiled.arena_bytes
    assert float(row["off_chip_flash_memory_used"]) * 1024 == compiled.flash_bytes


def test_an_arena_cache_size_that_cannot_be_met_is_only_a_target():
    outcome = command("vela", "my.net.tflite", "--arena-cache-size", 64)
    assert outcome.status == 0 and "over the arena_cache_size of 64" in outcome.out


@pytest.mark.parametrize("suffix", [".tflite", ".tosa"])
def test_the_arena_fits_firmware_that_was_sized_for_velas(suffix):
    """Its last layers' weights could be fetched far ahead, into SRAM that nobody has offered."""
    net, shape = Net(), [1, 32, 32, 16]
    x = net.input(INT8, shape)
    for depth in (32, 32, 32):
        x, shape = conv(net, x, shape, depth), [*shape[:3], depth]
    x, shape = net.op("SLICE", [x, [0] * 4, [1, 2, 2, 32]], INT8, shape=[1, 2, 2, 32]), [1, 2, 2]
    for inputs in (32, 128, 128):
        x = conv(net, x, [*shape, inputs], 128)
    Path("my.net.tflite").write_bytes(net.to_bytes())
    tosa_lower.lower("my.net.tflite").save("my.net.tosa")
    system = "--config Arm/vela.ini --system-config Ethos_U55_High_End_Embedded"
    options = f"--accelerator-config ethos-u55-128 {system} --memory-mode Shared_Sram"
    velas = program(both(options)[1]).arena_bytes

    def ours(*more):
        words = (*options.split(), "--output-format=raw", *more)
        assert command("vela", f"my.net{suffix}", *words).status == 0
        return program(Path("output")).arena_bytes

    assert ours() <= velas < ours("--arena-cache-size", 1 << 21)


def test_tuning_options_are_named_as_having_no_effect():
    words = ["--verbose-all", "--tensor-allocator", "Greedy", "--cpu-tensor-alignment", "16"]
    outcome = command("vela", "my.net.tflite", *words)
    assert "no effect here: --verbose-all, --tensor-allocator" in outcome.out


@pytest.mark.parametrize(
    "option",
    [
        "--cpu-tensor-alignment=128",
        "--ignore-ops=ADD",
        "--enable-debug-db",
        "--separate-io-regions",
        "--arena-cache-size=-1",
    ],
)
def test_what_would_change_the_files_is_refused(option):
    outcome = command("vela", "my.net.tflite", option)
    assert outcome.status == 2 and option.partition("=")[0] in outcome.err
    assert not Path("output").exists()


def test_every_option_of_velas_is_known():
    text = subprocess.check_output([sys.executable, "-m", "ethosu.vela", "--help"], text=True)
    options = {line.split()[0] for line in text.splitlines() if line.startswith("  --")}
    assert len(options) > 40
    for option in options - {"--supported-ops-report"}:
        assert "unrecognized" not in command("vela", "absent.tflite", option).err


def test_the_listings():
    assert "Arm/vela.ini" in command("vela", "--list-config-files").out.split()
    sections = command("vela", "--list-configs", "./board.ini").out.split()
    assert sections == ["System_Config.Mine", "Memory_Mode.Shared"]
