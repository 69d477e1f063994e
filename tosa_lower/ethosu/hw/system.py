"""The NPU and the memories around it, as Arm's and vendors' `vela.ini` files describe them."""

import configparser
import math
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from tosa_lower.base.files import PathLike, read
from tosa_lower.base.frozen import frozen
from tosa_lower.errors import FileError, UsageError, require_option
from tosa_lower.ethosu.hw.architecture import Architecture
from tosa_lower.ethosu.hw.configurations import by_name
from tosa_lower.ethosu.hw.memories import REQUEST_USE, Memories, Memory
from tosa_lower.ethosu.hw.program import PERSISTENT_REGION, Region
from tosa_lower.ethosu.hw.registers import TABLE_REGION

ARM_CONFIG = "Arm/vela.ini"
REFERENCE_SYSTEMS = Path(__file__).with_name("systems.ini")
MEMORIES = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")
PORTS = ("Axi0", "Axi1")


@frozen()
class Target(Memories):
    architecture: Architecture
    clock_hz: float
    arena_cache_size: int | None
    """With dedicated SRAM, its size and so a hard limit; otherwise the arena's size, to be met
    if any schedule can. None if not given."""
    dedicated_sram: bool
    """Whether `fast` is a memory of its own, addressed as region 2."""
    config: tuple[Path, ...]
    system_config: str
    memory_mode: str
    cop_format: str = "COP1"
    """Of the payload that the driver takes."""
    separate_io_regions: bool = False
    state_region: int = Region.STATE

    def with_options(
        self, cache_size: int | None, cop_format: str, separate_io: bool, separate_persistent: bool
    ) -> "Target":
        """What Vela's command line adds to its `.ini` files."""
        require_option("cop_format", cop_format, ("COP1", "COP2"))
        if separate_io and cop_format != "COP2":
            raise UsageError("--separate-io-regions needs --cop-format COP2")
        if cache_size is not None and cache_size < 0:
            raise UsageError(f"--arena-cache-size is {cache_size}; it counts bytes")
        size = self.arena_cache_size if cache_size is None else cache_size
        return replace(
            self,
            arena_cache_size=size,
            cop_format=cop_format,
            separate_io_regions=separate_io,
            state_region=PERSISTENT_REGION if separate_persistent else Region.STATE,
        )

    @property
    def fetch_rate(self) -> float:
        """The bytes a cycle at which a DMA reads constants."""
        return self.constants.read_rate(self.architecture.read_buffers.dma)

    def dma_cycles(self, nbytes: int, source: int, destination: int, rows: int = 1) -> float:
        """A transfer between two regions, when nothing else uses their memories.

        If it has several rows of `nbytes`, a short one costs a whole burst.
        """
        reader = self.memory(source)
        if rows > 1:
            nbytes = max(nbytes, reader.burst_bytes) * rows
        moving = nbytes / reader.read_rate(self.architecture.read_buffers.dma)
        if destination == TABLE_REGION:
            return moving + reader.read_latency
        writer = self.memory(destination)
        shared = 2 * nbytes / reader.bytes_per_cycle if reader == writer else 0
        moving = max(moving, nbytes / writer.write_rate, shared)
        return moving + reader.read_latency + writer.write_latency

    @property
    def name(self) -> str:
        return self.architecture.name


@frozen()
class _Family:
    system_config: str
    memory_mode: str
    port_bytes: int
    limits_streams: bool = False


_FAMILIES = {
    "u55": _Family("Ethos_U55_High_End_Embedded", "Shared_Sram", 8),
    "u65": _Family("Ethos_U65_Client_Server", "Dedicated_Sram_384KB", 16),
    "u85": _Family("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB", 16, limits_streams=True),
}


def load_target(
    name: str,
    config: Sequence[PathLike] = (),
    system_config: str | None = None,
    memory_mode: str | None = None,
) -> Target:
    """Later files override earlier ones. Without any, the sections are Arm's reference systems."""
    architecture = by_name(name.lower())
    family = _FAMILIES[architecture.product]
    paths = tuple(locate_config(path) for path in config) or (REFERENCE_SYSTEMS,)
    ini = Ini(paths)
    system_config = system_config or family.system_config
    memory_mode = memory_mode or family.memory_mode
    system = ini.section("System_Config", system_config)
    mode = ini.section("Memory_Mode", memory_mode)

    memories = {port: _memory(system, port, family) for port in PORTS}
    ports = [mode.choice(f"{use}_mem_area", PORTS) for use in ("const", "arena", "cache")]
    constants, arena, fast = (memories[port] for port in ports)
    if len(set(ports)) == 1 and constants.name == "Sram":
        constants = replace(constants, name="OnChipFlash")  # Read through the other port.
    mode.require_memory("const_mem_area", constants, MEMORIES[1:])
    mode.require_memory("arena_mem_area", arena, MEMORIES[:2])
    mode.require_memory("cache_mem_area", fast, MEMORIES[:1])
    has_size = "arena_cache_size" in mode.values
    return Target(
        architecture=architecture,
        clock_hz=system.rate("core_clock"),
        constants=constants,
        arena=arena,
        fast=fast,
        arena_cache_size=mode.count("arena_cache_size") if has_size else None,
        dedicated_sram=ports[1] != ports[2],
        config=paths,
        system_config=system_config,
        memory_mode=memory_mode,
    )


def _memory(system: "Section", port: str, family: _Family) -> Memory:
    name = system.choice(f"{port.lower()}_port", MEMORIES)
    ports = max(1, system.count(f"{name}_ports_used"))
    memory = Memory(
        name,
        bytes_per_cycle=family.port_bytes * ports * system.rate(f"{name}_clock_scale"),
        burst_bytes=max(1, system.count(f"{name}_burst_length")),
        read_latency=system.count(f"{name}_read_latency"),
        write_latency=system.count(f"{name}_write_latency"),
    )
    if not family.limits_streams:
        return memory
    reads, writes = (
        REQUEST_USE * system.count(f"{name}_max_{way}") * ports * memory.burst_bytes or math.inf
        for way in ("reads", "writes")
    )
    return replace(memory, reads_in_flight=reads, writes_in_flight=writes)


def _vela_configs() -> Path:
    codec = find_spec("ethosu.mlw_codec")
    assert codec is not None and codec.origin is not None
    return Path(codec.origin).parent / "config_files"


def packaged_configs() -> list[str]:
    """As `--config` takes them."""
    return sorted(f"{path.parent.name}/{path.name}" for path in _vela_configs().glob("*/*.ini"))


def locate_config(name: PathLike) -> Path:
    """`Vendor/file.ini` names a file of the Vela package, if there is one; `./` prevents that."""
    path = Path(name).expanduser()
    if len(path.parts) == 2 and not path.is_absolute() and not str(name).startswith("."):
        packaged = _vela_configs() / path
        if packaged.is_file():
            return packaged
    return path


@frozen()
class Section:
    """A section with all it inherits. Absent keys take Vela's defaults."""

    where: str
    values: dict[str, str]

    def _invalid(self, key: str, wanted: str, found: str) -> FileError:
        return FileError(f"{self.where}: {key} must be {wanted}; found '{found}'")

    def choice(self, key: str, options: Sequence[str]) -> str:
        text = self.values.get(key, options[0])
        for option in options:
            if option.lower() == text.lower():
                return option
        raise self._invalid(key, " or ".join(options), text)

    def rate(self, key: str) -> float:
        text = self.values.get(key.lower(), "1")
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not 0 < value < math.inf:
            raise self._invalid(key, "a positive number", text)
        return value

    def count(self, key: str) -> int:
        text = self.values.get(key.lower(), "0")
        if not text.isdecimal() or len(text) > 13:
            raise self._invalid(key, "a whole number of at most 13 digits", text)
        return int(text)

    def require_memory(self, key: str, memory: Memory, allowed: Sequence[str]) -> None:
        if memory.name not in allowed:
            raise self._invalid(key, f"a port that leads to {' or '.join(allowed)}", memory.name)


class Ini:
    def __init__(self, paths: Sequence[Path]) -> None:
        self._names = ", ".join(map(str, paths))
        self._parser = configparser.ConfigParser(
            interpolation=None, inline_comment_prefixes=(";", "#")
        )
        for path in paths:
            text = read(path).decode("utf-8-sig", errors="replace")
            try:
                self._parser.read_file((line.strip() for line in text.splitlines()), path.name)
            except configparser.Error as error:
                cause = " ".join(error.message.split())[:200]
                raise FileError(f"{path}: not a valid UTF-8 .ini file: {cause}") from error

    def titles(self) -> list[str]:
        return self._parser.sections()

    def section(self, group: str, name: str) -> Section:
        title = f"{group}.{name}"
        if title not in self._parser:
            parts = (each.partition(".") for each in self.titles())
            known = ", ".join(rest for first, _, rest in parts if first == group)
            option = "--" + group.lower().replace("_", "-")
            remedy = f"give {option} one of {known}" if known else f"add --config {ARM_CONFIG}"
            raise UsageError(f"{self._names}: there is no section [{title}]; {remedy}")
        return Section(f"{self._names}: [{title}]", self._inherited(title))

    def _inherited(self, title: str) -> dict[str, str]:
        chain = [title]
        while (parent := self._parser[chain[-1]].get("inherit")) is not None:
            where = f"{self._names}: [{chain[-1]}] inherits from [{parent}]"
            if parent in chain:
                raise FileError(f"{where}, which makes a loop")
            if parent not in self._parser:
                raise FileError(f"{where}, which is missing; give its file as another --config")
            chain.append(parent)
        return {key: text for each in reversed(chain) for key, text in self._parser[each].items()}
