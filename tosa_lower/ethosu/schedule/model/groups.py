"""A stretch of consecutive nodes, a way to run it, and its estimated memory and time.

A group runs one node whole, or several in turn for each slice of channels, or several in turn
for each stripe of rows, which is a cascade. Between groups every buffer is whole.
"""

from typing import NamedTuple

from tosa_lower.base.frozen import frozen
from tosa_lower.ethosu.operations import Buffer
from tosa_lower.ethosu.schedule.goal import FrontierPoint

STEP_BYTES = 128
"""About the commands that switch from one operation to another."""


@frozen()
class Group:
    start: int
    stop: int
    heights: tuple[int, ...] = ()
    """The rows in a stripe of each node; empty if the group is not striped."""
    depth: int = 0
    """The channels in a slice; 0 if nothing is sliced."""
    paired: tuple[int, ...] = ()
    """In a striped group, the nodes that take turns with the next one, slice by slice.

    Only one slice of their stripe is ever stored, so rows that two stripes share are made twice.
    """
    overlay: tuple[Buffer, Buffer] | None = None
    """An input, and the output that grows into the rows which that input vacates."""


class GroupCost(NamedTuple):
    memory: float
    """For feature maps alone."""
    staged: float
    """Cycles if the weights are in SRAM in time."""
    direct: float
    """Cycles if no weights are."""
    weights: float
    min_slice: float
    """The thinnest slice of weights that is worth a transfer."""
    spills: float
    """Bytes of feature maps that go to or come from the weights' memory."""
    commands: float = 0
    """Bytes, beyond those for running each node once."""
    rereads: float = 0
    """Weight bytes fetched again, if none stay in SRAM from one stripe to the next."""
    thin_slice_penalty: float = 0
    """The extra cycles if the weights come in the thinnest slices."""
    double_buffer: float = 0
    """The room for weights with which slices cost no extra cycles."""


Candidate = tuple[Group, GroupCost]


class Plan(NamedTuple):
    """The whole network, as a sequence of groups."""

    groups: tuple[Group, ...]
    spilled: frozenset[Buffer]
    """With dedicated SRAM, the buffers that lie outside it when whole."""
    memory: int
    """The estimated peak of the feature maps."""
    point: FrontierPoint
    """Weights may fill the rest of this SRAM."""
    commands: float
    """The bytes that stripes and slices add to the stream."""
