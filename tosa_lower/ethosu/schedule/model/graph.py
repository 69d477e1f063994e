"""The network as the scheduler sees it: ordered nodes, and how each buffer may be stored."""

from collections.abc import Callable
from functools import cached_property
from math import lcm

from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.blocks import round_up
from tosa_lower.ethosu.hw.kernel import Kind, is_too_sparse
from tosa_lower.ethosu.network import Network
from tosa_lower.ethosu.operations import (
    Buffer,
    ComputedConvolution,
    Convolution,
    InputCopy,
    Operation,
    RowGather,
    View,
)
from tosa_lower.ethosu.schedule.model import order
from tosa_lower.ethosu.schedule.model.nodes import ScheduleNode, gather, is_channelwise, window_of

_BRICK_WASTE = 1 / 8
"""Bricks move faster than NHWC, but not enough to pay for more unused channels than this."""
MOST_PLANES = 32
"""Each plane that is freed row by row has live ranges of its own, which take time to pack."""
_FEW_NODES, _FEW_OPERATIONS, _FEW_ELEMENTS = 4, 100, 1 << 19
"""Among so few, the errors of a forecast do not average out, and further drafts are quick."""
_LARGEST_RING_UNIT = 16
"""Rows. A ring that grows in larger steps saves little."""


class ScheduleGraph:
    def __init__(self, network: Network) -> None:
        self.inputs = dict.fromkeys(buffer for _, buffer in network.all_inputs)
        self.outputs = dict.fromkeys(buffer for _, buffer in network.all_outputs)
        self.ports = self.inputs | self.outputs
        self.addresses = network.addresses
        self.placed = {
            buffer: place for place, buffer in (*network.placed_inputs, *network.placed_outputs)
        }
        """The ports that lie outside the memory being planned."""
        nodes = gather(network.operations)
        overwritten = _overwritten(network, nodes)
        self.nodes = order.best_order(nodes, self.inputs, self.outputs, overwritten, self.placed)
        self.is_tiny = len(nodes) <= _FEW_NODES and _is_light(network)
        self.earliest_starts = order.earliest_starts(self.nodes, overwritten)
        self.lifetimes = order.find_lifetimes(self.nodes, self.inputs, self.outputs)
        self.views: dict[Buffer, list[View]] = {buffer: [] for buffer in self.lifetimes}
        self.writers: dict[Buffer, list[int]] = {buffer: [] for buffer in self.lifetimes}
        planes: dict[Buffer, set[int]] = {}
        for index, node in enumerate(self.nodes):
            self.writers[node.target].append(index)
            for accesses in (node.writes, *node.reads.values()):
                buffer = accesses[0].view.buffer
                self.views[buffer] += [access.view for access in accesses]
                planes.setdefault(buffer, set()).update(access.plane for access in accesses)

        gathered = {
            view.buffer
            for each in network.operations
            if isinstance(each, RowGather)
            for view in (each.ofm, *each.reads)
        }
        self.streamed = {
            each.ofm.buffer for each in network.operations if isinstance(each, InputCopy)
        }
        """The input that firmware writes, if there is one."""
        nhwc = (
            gathered
            | self.streamed
            | {view.buffer for each in network.operations for view in _nhwc_views(each)}
        )
        # These run on single columns, which fill the micro-blocks only when transposed.
        columns = (each for each in network.operations if isinstance(each, ComputedConvolution))
        nhwc.update(view.buffer for each in columns for view in (each.ifm, each.ofm))
        inner = [buffer for buffer in self.lifetimes if buffer not in self.ports]
        self.bricks = {b for b in inner if b not in nhwc and _suits_bricks(b, self.views[b])}
        units = {b: lcm(*map(_ring_unit, self.views[b])) for b in inner if b not in gathered}
        self.rollable = {b: unit for b, unit in units.items() if 0 < unit <= _LARGEST_RING_UNIT}
        """Buffers whose rows need not follow each other in memory, and their `_ring_unit`."""
        self.planes = {b: min(s) for b, s in planes.items() if max(s) == min(s) < b.size}
        """The elements of one plane, if all uses of a buffer advance through the same planes."""
        self.sizes = {buffer: self.nbytes(buffer) for buffer in self.lifetimes}

    @cached_property
    def _sliceable(self) -> set[Buffer]:
        """The buffers whose views all keep their axes and take every channel."""
        return {
            buffer
            for buffer, views in self.views.items()
            if all(view.shape[2] == buffer.shape[2] and view.box() for view in views)
        } - self.streamed

    def row_bytes(self, buffer: Buffer, depth: int = 0) -> int:
        depth = depth or buffer.shape[2]
        if buffer in self.bricks:
            depth = round_up(depth, limits.BRICK)
        return buffer.shape[1] * depth * buffer.itemsize

    def nbytes(self, buffer: Buffer, rows: int = 0, depth: int = 0) -> int:
        """The memory for a whole buffer, or for only so many of its rows or channels."""
        if buffer in self.placed:
            return 0
        nbytes = (rows or buffer.shape[0]) * self.row_bytes(buffer, depth)
        return int(round_up(nbytes, limits.ALIGNMENT))

    def shareable(self, a: Buffer, b: Buffer, size: Callable[[Buffer], int]) -> float:
        """The bytes that one can take over as the other vacates them. Only like planes nest."""
        first, second = (size(x) * self.planes.get(x, x.size) / x.size for x in (a, b))
        nests = first == second and max(size(a), size(b)) <= first * MOST_PLANES
        return min(size(a), size(b)) if nests else min(first, second)

    def is_inside(self, buffer: Buffer, start: int, stop: int) -> bool:
        """Whether only the nodes start..stop use a buffer."""
        first, last = self.lifetimes[buffer]
        return start <= first and last < stop

    def cuts_streamed(self, index: int) -> bool:
        """Whether a streamed input would be whole if a group started at this node."""
        lifetimes = map(self.lifetimes.__getitem__, self.streamed)
        return any(first < index <= last for first, last in lifetimes)

    def passes_channels(self, maker: ScheduleNode, reader: ScheduleNode) -> bool:
        """Whether a slice of the reader's channels needs only the same slice of the maker's."""
        buffer, depth = maker.target, maker.target.shape[2]
        return (
            buffer in self._sliceable
            and all(map(is_channelwise, reader.operations))
            and not any(isinstance(each, ComputedConvolution) for each in maker.operations)
            and all(each.ofm.shape[2] == depth for each in reader.operations)
        )

    def overwritable(self, index: int) -> Buffer | None:
        """The operand, needed no further, whose memory a node can write over."""
        node = self.nodes[index]
        operation, *others = node.operations
        if others or len(self.writers[node.target]) > 1 or node.target in self.addresses:
            return None
        sources = {view.buffer for view in operation.reads[: operation.first_operand]}
        for buffer, accesses in node.reads.items():
            dies = self.lifetimes[buffer][1] == index and buffer not in sources
            if dies and self._stored_alike(buffer, node.target):
                places = {access.view.elements for access in accesses}
                if places == {operation.ofm.elements}:
                    return buffer
        return None

    def _stored_alike(self, a: Buffer, b: Buffer) -> bool:
        if a in self.placed or b in self.placed:
            return False
        if a in self.bricks or b in self.bricks:
            alike = a in self.bricks and b in self.bricks and a.shape == b.shape
        else:
            alike = a.nbytes == b.nbytes
        return alike and a.itemsize == b.itemsize and a is not b


def _is_light(network: Network) -> bool:
    operations = network.operations
    maps = {view.buffer for each in operations for view in (each.ofm, *each.reads)}
    arrays = (each.weights for each in operations if isinstance(each, Convolution))
    weights = {id(each): each.size for each in arrays}
    elements = sum(each.size for each in maps) + sum(weights.values())
    return len(operations) <= _FEW_OPERATIONS and elements <= _FEW_ELEMENTS


def _overwritten(network: Network, nodes: list[ScheduleNode]) -> order.Needs:
    """For each node that writes state, those that read what it replaces."""
    old = dict(network.placed_inputs)
    replaced = {buffer: old[place] for place, buffer in network.placed_outputs if place in old}
    return {
        node: [reader for reader in nodes if replaced[node.target] in reader.reads]
        for node in nodes
        if node.target in replaced
    }


def _nhwc_views(operation: Operation) -> list[View]:
    """Bricks have no stride across, which a split stride needs, and a column that runs as a row."""
    height, width, _ = operation.ofm.shape
    if operation.kind is Kind.MATMUL and height > width == 1:
        return [operation.ifm, operation.ofm, *operation.reads[operation.first_operand :]]
    window = window_of(operation)
    # Where each tap is an operation of its own, it reads every `stride`th column.
    is_strided = window.stride[1] > 1 and is_too_sparse(window.stride[1], window.dilation[1])
    return [operation.ifm] if operation.kind is Kind.REDUCE_SUM or is_strided else []


def _suits_bricks(buffer: Buffer, views: list[View]) -> bool:
    _, width, depth = buffer.shape
    if width == 1 or depth <= limits.BRICK or -depth % limits.BRICK > depth * _BRICK_WASTE:
        return False
    for view in views:
        box = view.box()
        if box is None or box.steps[1] != 1 or box.origin[2] % limits.BRICK:
            return False
        # The hardware may write the unused channels of a last brick.
        if view.shape[2] % limits.BRICK and box.origin[2] + view.shape[2] != depth:
            return False
    return True


def _ring_unit(view: View) -> int:
    """A ring of any multiple of so many rows cuts none of the view's rows in two. 0 if none."""
    row, band = view.buffer.strides[0], view.strides[0]
    low, high = view.extent((0, 1))
    descends = view.shape[0] == 1 or (band > 0 and band % row == 0)
    if descends and low // row == (high - 1) // row:
        return 1
    return lcm(row, band) // row if band > 0 and low // band == (high - 1) // band else 0
