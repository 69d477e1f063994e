"""From command words to the operations they start."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tosa_lower.errors import Rule, Unsupported
from tosa_lower.ethosu.hw import blocks, limits, registers
from tosa_lower.ethosu.hw.accelerators import Accelerator
from tosa_lower.ethosu.hw.registers import IFM, IFM2, OFM, Kind, MapRegisters, Opcode, Reg
from tosa_lower.ethosu.sim.findings import Finding, IllegalStream
from tosa_lower.ethosu.sim.maps import Format, Map, Span, Tile
from tosa_lower.ethosu.sim.settings import RESERVED, Registers, Settings, decode

UNKNOWN_COMMAND = Rule("commands", "a command must be one whose meaning is established")
ENDING = Rule("commands", "a stream must end with its only STOP")

_KINDS = {int(kind): kind for kind in Kind}
_WAIT_LIMITS = {Opcode.DMA_WAIT: 1, Opcode.KERNEL_WAIT: 3}
_RESERVED_BITS = {int(reg): ~mask for reg, mask in registers.MASKS.items()}
_ADDRESSING = ("BASE", "WIDTH0", "HEIGHT0", "HEIGHT1", "DMA0")
_SETTINGS = tuple(int(reg) for reg in Reg if not any(part in reg.name for part in _ADDRESSING))


@dataclass(slots=True)
class KernelStep:
    position: int
    """Of the command, in words."""
    index: int
    """Among the kernel operations."""
    settings: Settings
    ifm: Map
    ifm2: Map | None
    ofm: Map
    weights: tuple[Span, ...]
    records: tuple[Span, ...]
    """Both have one stream for each core, or none."""
    table: Span | None

    def __str__(self) -> str:
        return f"{self.settings.kernel.kind.name} #{self.index} at word {self.position}"


@dataclass(slots=True)
class DmaStep:
    position: int
    source: Span
    destination: Span

    def __str__(self) -> str:
        return f"DMA at word {self.position}"


@dataclass(slots=True)
class WaitStep:
    """A STOP counts as a wait for both queues."""

    position: int
    opcode: Opcode
    allowed: int
    """How many operations may remain unfinished."""

    def __str__(self) -> str:
        return f"{self.opcode.name} at word {self.position}"


Step = KernelStep | DmaStep | WaitStep


def steps(accelerator: Accelerator, words: Sequence[int]) -> Iterator[Step]:
    """Raises `IllegalStream` at the first command that has no meaning."""
    regs = Registers()
    known: dict[tuple[int | None, ...], Settings] = {}
    position = kernels = 0
    try:
        for position, code, value in registers.read(words):
            reserved = _RESERVED_BITS.get(code)
            if reserved is not None:
                if value & reserved:
                    raise RESERVED.broken(f"{value:#x} in {Reg(code).name}")
                regs[code] = value
            elif (kind := _KINDS.get(words[position])) is not None:
                key = (kind, *map(regs.get, _SETTINGS))
                settings = known.get(key) or known.setdefault(key, decode(accelerator, kind, regs))
                yield _kernel(accelerator, regs, settings, position, kernels)
                kernels += 1
            elif code == Opcode.STOP:
                ENDING.require(position == len(words) - 1, "commands after it")
                yield WaitStep(position, Opcode.STOP, 0)
                return
            elif code not in (Opcode.IRQ, Opcode.PMU_MASK):
                yield _queue_command(regs, position, code, value)
        raise ENDING.broken("none")
    except Unsupported as broken:
        raise IllegalStream([Finding(f"word {position}", broken.rule, broken.found)]) from None


def _queue_command(regs: Registers, position: int, code: int, value: int) -> Step:
    if code == Opcode.DMA_START and value == 0:
        length = regs[Reg.DMA0_LEN]
        source = Span(regs[Reg.DMA0_SRC_REGION], regs[Reg.DMA0_SRC], length)
        destination = Span(regs[Reg.DMA0_DST_REGION], regs[Reg.DMA0_DST], length)
        return DmaStep(position, source, destination)
    if code in _WAIT_LIMITS and value <= _WAIT_LIMITS[Opcode(code)]:
        return WaitStep(position, Opcode(code), value)
    raise UNKNOWN_COMMAND.broken(f"code {code:#x} with {value:#x}")


def _kernel(
    accelerator: Accelerator, regs: Registers, settings: Settings, position: int, index: int
) -> KernelStep:
    kernel = settings.kernel

    def streams(used: bool, region: int, names: Sequence[tuple[Reg, Reg]]) -> tuple[Span, ...]:
        return tuple(
            Span(region, regs[base] if regs[length] else 0, regs[length])
            for base, length in names[: accelerator.cores if used else 0]
        )

    table = None
    if (slot := settings.output.table_slot) is not None:
        narrow = settings.output.range.itemsize == 1
        length = 256 * settings.ofm.dtype.itemsize if narrow else limits.TABLE_BYTES
        table = Span(registers.SHRAM_REGION, blocks.table_address(accelerator, slot), length)
    return KernelStep(
        position,
        index,
        settings,
        ifm=_map(regs, IFM, settings.ifm),
        ifm2=_map(regs, IFM2, settings.ifm2) if settings.ifm2 and kernel.ifm2 else None,
        ofm=_map(regs, OFM, settings.ofm),
        weights=streams(kernel.kind.has_weights, kernel.weight_region, registers.WEIGHT_STREAMS),
        records=streams(settings.uses_records, kernel.record_region, registers.SCALE_STREAMS),
        table=table,
    )


def _map(regs: Registers, names: MapRegisters, form: Format) -> Map:
    height, width, _ = form.shape
    split = min(width, regs[names.width0_m1] + 1)
    tiles = []
    for left, right, rows_m1, upper, lower in (
        (0, split, names.height0_m1, names.base0, names.base2),
        (split, width, names.height1_m1, names.base1, names.base3),
    ):
        if left < right:
            rows = min(height, regs[rows_m1] + 1)
            tiles.append(Tile(0, left, rows, right, regs[upper]))
            if rows < height:
                tiles.append(Tile(rows, left, height, right, regs[lower]))
    return Map(form, tuple(tiles))
