"""From registers to the operations they start, and the rules that tie one operation to the next."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod

from tosa_lower.errors import Rule
from tosa_lower.ethosu.hw.kernel import Kernel, Kind, Link, Start
from tosa_lower.ethosu.hw.registers import IFM, IFM2, OFM, TABLE_REGION, MapRegisters, Reg
from tosa_lower.ethosu.hw.u85 import blocks, registers
from tosa_lower.ethosu.hw.u85.config import U85Config
from tosa_lower.ethosu.hw.u85.limits import LIMITS
from tosa_lower.ethosu.hw.u85.registers import StorageMode, U85Reg
from tosa_lower.ethosu.sim.decoding import RESERVED, Registers, setting_codes
from tosa_lower.ethosu.sim.maps import Box, ByteRange, Footprint, MapTile, TiledMap, ranges
from tosa_lower.ethosu.sim.steps import DmaStep, Indices, KernelStep
from tosa_lower.ethosu.sim.u85.settings import Place, U85Settings, decode, weight_streams

CHAIN = Rule(
    "chain",
    "each later link must be elementwise, and read the buffer before it once, whole, in its type",
)
CHAIN_LIMITS = Rule(
    "chain",
    f"a chain has up to {LIMITS.chain_length} links, with buffers in order from 0, "
    f"and up to {LIMITS.chain_inputs} inputs from memory",
)
CHAIN_SETTINGS = Rule(
    "chain", "all links share shape, block, ACC_FORMAT, IFM_DEPTH_M1 and BLOCKDEP"
)
CHAIN_BROKEN = Rule("chain", "only DMA_WAIT may stand between links, and the last writes memory")
KEPT_SUMS = Rule(
    "accumulators",
    "sums that an operation keeps must be taken up by the next, with the same shape and format",
)
FLAG = Rule("commands", "a conditional branch must follow an operation that wrote one element")

_SETTINGS = setting_codes(registers.COMMANDS)


@dataclass(slots=True)
class U85Step(KernelStep):
    settings: U85Settings
    slice_depth: int
    earlier: tuple["U85Step", ...]
    """The links before it."""

    @property
    def links(self) -> tuple["U85Step", ...]:
        return () if self.settings.ofm.storage is StorageMode.CHAINED else (*self.earlier, self)

    @property
    def reorders(self) -> bool:
        return bool(self.settings.kernel.transpose or self.settings.kernel.reverse)

    def whole_chain(self) -> Kernel:
        first, *others = self.links
        chain = tuple(
            Link(kernel.kind, kernel.ifm.itemsize, kernel.ifm if link.inputs() else None)
            for link, kernel in ((link, link.settings.kernel) for link in others)
        )
        return first.settings.kernel._replace(ofm=self.settings.kernel.ofm, chain=chain)

    def is_operand(self, source: TiledMap) -> bool:
        kind = self.settings.kernel.kind
        if kind.is_elementwise or source is self.ifm2:
            return kind is not Kind.MATMUL
        pools = kind.accumulates and not kind.sums_depth and not kind.has_weights
        return pools and self.settings.window.is_pointwise

    def jobs(self, box: Box) -> Iterator[list[Footprint]]:
        kind = self.settings.kernel.kind
        operands = [
            each.broadcast_to(box) for each in self.inputs().values() if self.is_operand(each)
        ]
        if not self.ifm or self.is_operand(self.ifm):
            yield operands
            return
        rows, columns = self._reach(0, *box[0]), self._reach(1, *box[1])
        if not kind.sums_depth:
            yield [self.ifm.footprint((rows, columns, box[2])), *operands]
            return
        # Every other block's weights take the slices backwards. Whether its jobs do is not known.
        depth, odd = self.ifm.format.shape[2], box[2][0] // self.settings.block.depth % 2 == 1
        orders = (ranges(depth, self.slice_depth, backwards) for backwards in {False, odd})
        for slices in zip(*orders, strict=True):
            reads = [self.ifm.footprint((rows, columns, channels)) for channels in slices]
            if self.ifm2 and kind is Kind.MATMUL:
                reads += [self.ifm2.footprint(((0, 1), box[2], channels)) for channels in slices]
            yield reads + operands

    def _reach(self, axis: int, start: int, stop: int) -> tuple[int, int]:
        if not self.settings.kernel.sampling:
            return self.settings.window.reach(axis, start, stop)
        unit, step, offset = self.settings.kernel.sampling[axis]
        return (start * step + offset) // unit, ((stop - 1) * step + offset) // unit + 2


class Decoder:
    """Follows the kernel operations of one stream, in order."""

    def __init__(self, architecture: U85Config) -> None:
        self._architecture = architecture
        self._known: dict[tuple[object, ...], U85Settings] = {}
        self._count = 0
        self._last: U85Step | None = None
        self._chain: tuple[U85Step, ...] = ()
        self._fixed: list[int | None] = []

    def require_no_chain(self, found: str) -> None:
        CHAIN_BROKEN.require(not self._chain, found)

    def require_flag(self) -> None:
        last = self._last
        FLAG.require(last and last.ofm and prod(last.ofm.format.shape) == 1)

    def leave(self) -> None:
        """Nothing inside the NPU lasts across a branch, a branch's target or the end."""
        self.require_no_chain("a chain that does not end")
        KEPT_SUMS.require(not self._kept(), "sums that nothing takes up")
        self._last = None

    def _kept(self) -> U85Settings | None:
        last = self._last
        return last.settings if last and not last.settings.kernel.has_output else None

    def kernel(self, regs: Registers, kind: Kind, position: int) -> U85Step:
        chains = regs.fields(Reg.OFM_PRECISION)["storage"] == StorageMode.CHAINED
        if chains and not self._chain:
            regs.forget(registers.LOST_IN_CHAIN - regs.fresh)
        key = (kind, *map(regs.get, _SETTINGS))
        if key not in self._known:
            self._known[key] = decode(self._architecture, kind, regs)
        step = self._step(regs, self._known[key], position)
        self._check_kept_sums(step.settings)
        self._check_link(step, [regs.get(reg) for reg in registers.FIXED_IN_CHAIN])
        if chains or self._chain:
            regs.forget(registers.LOST_IN_CHAIN)
        regs.fresh.clear()
        self._last, self._chain = step, (*self._chain, step) if chains else ()
        self._count += not chains
        return step

    def _check_kept_sums(self, settings: U85Settings) -> None:
        kept = self._kept()
        keeps = settings.kernel.kind.accumulates and settings.kernel.start is Start.KEEP
        KEPT_SUMS.require(keeps == bool(kept), "none to take up" if keeps else "sums that are lost")
        if kept:
            before, after = (
                (k.ofm.shape, tuple(each.block), k.micro_block, k.wide_accumulator)
                for each, k in ((kept, kept.kernel), (settings, settings.kernel))
            )
            KEPT_SUMS.require(before == after, f"{after} after {before}")

    def _check_link(self, step: U85Step, fixed: list[int | None]) -> None:
        settings, chain = step.settings, self._chain
        chained = [place for place in settings.inputs if place.storage is StorageMode.CHAINED]
        CHAIN.require(len(chained) == bool(chain), f"{len(chained)} chained inputs")
        buffer = settings.ofm.buffer
        in_order = buffer is None or buffer == len(chain) < LIMITS.chain_length - 1
        CHAIN_LIMITS.require(in_order, f"buffer {buffer} for link {len(chain)}")
        if not chain:
            self._fixed = fixed
            return
        previous, (source,) = chain[-1].settings, chained
        CHAIN_SETTINGS.require(fixed == self._fixed and settings.block == previous.block)
        CHAIN_SETTINGS.require(settings.kernel.ofm.shape == previous.kernel.ofm.shape)
        CHAIN.require(settings.kernel.kind.is_elementwise, settings.kernel.kind.name)
        given, taken = (
            f"{each.format.shape} of {each.format.dtype.itemsize} bytes in buffer {each.buffer}"
            for each in (previous.ofm, source)
        )
        CHAIN.require(given == taken, f"{taken} after {given}")
        inputs = sum(len(link.inputs()) for link in (*chain, step))
        CHAIN_LIMITS.require(inputs <= LIMITS.chain_inputs, f"{inputs} inputs")

    def _step(self, regs: Registers, settings: U85Settings, position: int) -> U85Step:
        kernel, output = settings.kernel, settings.output
        weights = weight_streams(self._architecture, kernel)
        records = [(Reg.SCALE_BASE, Reg.SCALE_LENGTH)] * output.uses_records
        table = registers.TABLES.get(output.function)
        return U85Step(
            position,
            self._count,
            settings,
            ifm=_map(regs, IFM, settings.ifm),
            ifm2=_map(regs, IFM2, settings.ifm2),
            ofm=_map(regs, OFM, settings.ofm),
            weights=tuple(regs.stream(kernel.weight_region, *names) for names in weights),
            records=tuple(regs.stream(kernel.record_region, *names) for names in records),
            table=table
            and ByteRange(TABLE_REGION, output.table_number * table.nbytes, table.nbytes),
            slice_depth=blocks.slice_depth(self._architecture, kernel),
            earlier=self._chain,
        )


def _map(regs: Registers, names: MapRegisters, place: Place | None) -> TiledMap | None:
    if not place or not place.in_memory:
        return None
    if place.storage is StorageMode.TILES:
        return regs.map(names, place.format)
    height, width, _ = place.format.shape
    first = min(height, regs[names.height0_m1] + 1)
    second = max(first, min(height, regs[names.height1_m1] + 1))
    rows = ((0, first, names.base0), (first, second, names.base1), (second, height, names.base2))
    tiles = (
        MapTile(top, 0, bottom, width, regs[base]) for top, bottom, base in rows if top < bottom
    )
    return TiledMap(place.format, tuple(tiles))


def dma(regs: Registers, position: int) -> DmaStep:
    source, destination = regs.fields(Reg.DMA0_SRC_REGION), regs.fields(Reg.DMA0_DST_REGION)
    dimensions, length = source["dimensions_m1"] + 1, regs[Reg.DMA0_LEN]
    RESERVED.require(dimensions <= 3, "a DMA of four dimensions")
    RESERVED.require(not (source["indexed"] and destination["indexed"]), "two indexed sides")

    def side(fields: Mapping[str, int], name: str) -> tuple[ByteRange, tuple[int, int]]:
        region = fields["tables"] << 8 | fields["region"]
        plane = regs.number(U85Reg[f"{name}_STRIDE1"]) if dimensions == 3 else 0
        row = regs.number(U85Reg[f"{name}_STRIDE0"]) if dimensions > 1 or fields["indexed"] else 0
        return ByteRange(region, regs[Reg[name]], length), (plane, row)

    read, read_strides = side(source, "DMA0_SRC")
    written, written_strides = side(destination, "DMA0_DST")
    planes = regs[U85Reg.DMA0_SIZE1] if dimensions == 3 else 1
    rows = regs[U85Reg.DMA0_SIZE0] if dimensions > 1 else 1
    indices = None
    if source["indexed"] or destination["indexed"]:
        skip = regs[U85Reg.DMA0_IDX_SKIP1] if dimensions == 3 else 0
        where = (regs[U85Reg.DMA0_IDX_REGION], regs[U85Reg.DMA0_IDX])
        indices = Indices(*where, skip, regs[U85Reg.DMA0_IDX_MAX], bool(source["indexed"]))
    return DmaStep(position, read, written, (planes, rows), read_strides, written_strides, indices)
