import io
from contextlib import redirect_stdout

import pytest
from ethosu.vela.architecture_features import ArchitectureFeatures
from ethosu.vela.tensor import BandwidthDirection

from tosa_lower.errors import FileError, UsageError
from tosa_lower.ethosu.hw.configurations import NAMES
from tosa_lower.ethosu.hw.system import (
    ARM_CONFIG,
    REFERENCE_SYSTEMS,
    Ini,
    load_target,
    locate_config,
)

BOARD = """\
; A vendor's board, 400 µs from reset
[System_Config.Board]
inherit=System_Config.Ethos_U55_High_End_Embedded
core_clock=400e6
OffChipFlash_clock_scale=0.02

[Memory_Mode.Small]
inherit=Memory_Mode.Shared_Sram
arena_cache_size=65536
"""


def load(tmp_path, data, config=(ARM_CONFIG,)):
    path = tmp_path / "board.ini"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return load_target("ethos-u55-128", [*config, path], "Board", "Small")


def assert_as_vela_reads_it(target, system_config, memory_mode):
    paths = None if system_config == "internal-default" else list(map(str, target.config))
    with redirect_stdout(io.StringIO()):
        vela = ArchitectureFeatures(paths, target.name, system_config, memory_mode, 3, False, None)
    assert (target.system_config, target.memory_mode) == (vela.system_config, vela.memory_mode)
    assert (target.clock_hz, target.dedicated_sram) == (vela.core_clock, vela.is_spilling_enabled())
    assert (target.arena_cache_size or vela.max_address_offset) == vela.arena_cache_size
    for ours, area in [
        (target.constants, vela.permanent_storage_mem_area),
        (target.arena, vela.feature_map_storage_mem_area),
        (target.fast, vela.fast_storage_mem_area),
    ]:
        assert (ours.name, ours.burst_bytes) == (area.name, vela.memory_burst_length[area])
        assert ours.bytes_per_cycle == vela.memory_bandwidths_per_cycle[area]
        assert ours.read_latency == vela.memory_latency[area][BandwidthDirection.Read]
        assert ours.write_latency == vela.memory_latency[area][BandwidthDirection.Write]


@pytest.mark.parametrize("name", NAMES)
def test_defaults_are_velas(name):
    assert_as_vela_reads_it(load_target(name, [ARM_CONFIG]), "internal-default", "internal-default")


@pytest.mark.parametrize("name", NAMES)
def test_vela_reads_our_reference_systems_as_we_do(name):
    target = load_target(name)
    assert_as_vela_reads_it(target, target.system_config, target.memory_mode)


def test_the_reference_systems_have_every_section_of_arms():
    assert set(Ini([REFERENCE_SYSTEMS]).titles()) == set(Ini([locate_config(ARM_CONFIG)]).titles())


@pytest.mark.parametrize("mode", ["Sram_Only", "Shared_Sram", "Dedicated_Sram_512KB"])
def test_memory_modes_are_velas(mode):
    target = load_target("ethos-u65-256", [ARM_CONFIG], "Ethos_U65_High_End", mode)
    assert_as_vela_reads_it(target, "Ethos_U65_High_End", mode)


def test_a_vendor_file_inherits_from_arms(tmp_path):
    target = load(tmp_path, BOARD)
    assert (target.constants.bytes_per_cycle, target.arena_cache_size) == (0.16, 65536)
    assert_as_vela_reads_it(target, "Board", "Small")


@pytest.mark.parametrize(
    "data",
    [
        BOARD.replace("\n", "\r\n").encode("utf-8-sig"),
        BOARD.encode("cp1252"),
        BOARD.replace("=", " = ").replace("400e6", "400e6  ; Hz"),
        BOARD.replace("\ncore", "\n    core"),
    ],
    ids=["windows", "code page", "spaces and comments", "indented"],
)
def test_files_as_people_save_them(tmp_path, data):
    assert load(tmp_path, data) == load(tmp_path, BOARD)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "empty"),
        (BOARD.encode("utf-16"), "not a valid UTF-8 .ini"),
        (BOARD + "arena_cache_size=1\n", "already exists"),
        (BOARD + "stray words\n", "line 10"),
        (BOARD.replace("400e6", "400 MHz"), "core_clock must be a positive number"),
        (BOARD.replace("0.02", "0"), "OffChipFlash_clock_scale must be a positive number"),
        (BOARD.replace("65536", "-1"), "arena_cache_size must be a whole number"),
        (BOARD + "arena_mem_area=Axi2\n", "arena_mem_area must be Axi0 or Axi1"),
        (BOARD + "arena_mem_area=Axi1\n", "leads to Sram or Dram; found 'OffChipFlash'"),
        (BOARD.replace("Shared_Sram", "Small"), "loop"),
        (BOARD.replace("Shared_Sram", "Gone"), r"\[Memory_Mode.Gone\], which is missing"),
    ],
)
def test_a_broken_file_is_named_with_the_cause(tmp_path, data, cause):
    with pytest.raises(FileError, match=rf"board\.ini.*{cause}"):
        load(tmp_path, data)


def test_wrong_names_list_the_choices():
    with pytest.raises(UsageError, match="choose from ethos-u55-32"):
        load_target("ethos-u55-100")
    with pytest.raises(UsageError, match="give --memory-mode one of Sram_Only, Shared_Sram"):
        load_target("ethos-u55-128", memory_mode="Shared")
    with pytest.raises(FileError, match=r"Vendor/absent\.ini: cannot read it"):
        load_target("ethos-u55-128", ["Vendor/absent.ini"])
