"""Divides the nodes into groups: the fastest division for each of many budgets at once."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from tosa_lower.base.arrays import Array
from tosa_lower.base.progress import Progress
from tosa_lower.ethosu.schedule.goal import FrontierPoint
from tosa_lower.ethosu.schedule.model.groups import Candidate, GroupCost, Plan
from tosa_lower.ethosu.schedule.search.candidates import Candidates

_COMMAND_CHARGE = 0.4
"""Cycles that a byte of commands is worth even when its fetch is hidden, for the flash it takes.
Higher gives taller stripes and shorter streams, in more SRAM."""
_SPILL_CHARGE = 0.5
"""The share of the time to move spilled feature maps that is not hidden behind computing.
Higher makes longer cascades, which keep more of them in dedicated SRAM."""
_PREFETCH_WORTHS = (0.1, 0.9)
"""The share of the weights fetched early that saves time later is unknown. These are tried."""
_OVERFLOW_CHARGE = 5
"""When planning again, 1% of the SRAM over the budget counts as 5% of the cycles. Lower lets a
faster plan through that may still not fit."""


class _Choices(NamedTuple):
    """The groups that end at one node. Each field of `group_costs` is a column over them."""

    candidates: list[Candidate]
    starts: Array
    group_costs: GroupCost


class Planner:
    def __init__(self, candidates: Candidates, progress: Progress | None) -> None:
        self._candidates, self._cuts = candidates, candidates.usage.cuts
        self._choices = []
        for stop in range(1, len(candidates.graph.nodes) + 1):
            ending = candidates.ending_at(stop)
            groups, group_costs = zip(*ending, strict=True)
            columns = GroupCost(*np.array(group_costs, float).T[:, :, None])
            self._choices.append(_Choices(ending, np.array([g.start for g in groups]), columns))
            if progress:
                progress(stop, len(candidates.graph.nodes))

    def least(self) -> int:
        """The smallest budget that has a plan."""
        peaks = np.full(len(self._choices) + 1, float(self._cuts[0]))
        for stop, (_, starts, group_costs) in enumerate(self._choices, 1):
            peaks[stop] = np.maximum(peaks[starts], np.ravel(group_costs.memory)).min()
        return ceil(float(peaks[-1]))

    def unstriped(self) -> int:
        """The feature maps' peak when each node runs whole."""
        return int(max((each.memory for each in self._candidates.wholes), default=self._cuts[0]))

    def buffered(self) -> int:
        """That peak, with each node's weights passing through a double buffer."""
        needs = (each.memory + each.double_buffer for each in self._candidates.wholes)
        return int(max(needs, default=self._cuts[0]))

    def most(self) -> int:
        """A budget beyond which nothing is gained."""
        return self.unstriped() + int(sum(each.weights for each in self._candidates.wholes))

    def plans(self, budgets: Sequence[int]) -> list[Plan]:
        """Some for each budget, none of which may be under `least()`."""
        return self._solve(budgets, None, 0)

    def replanned(self, plan: Plan, waste: Array) -> Plan:
        """The plan again, knowing that at each node so many bytes are lost between buffers."""
        budget, cycles = plan.point
        plans = self._solve([budget], waste, _OVERFLOW_CHARGE * cycles / max(budget, 1))
        return min(plans, key=lambda each: each.point)

    def _solve(self, budgets: Sequence[int], waste: Array | None, charge: float) -> list[Plan]:
        """Dynamic programming over the cuts between nodes, with a column for each budget."""
        worth = np.repeat(_PREFETCH_WORTHS, len(budgets))
        budget = np.tile(budgets, len(_PREFETCH_WORTHS))
        rate, columns = self._candidates.costs.flash_rate, np.arange(len(budget))
        shape = (len(self._choices) + 1, len(budget))
        elapsed, ahead, picks = np.zeros(shape), np.zeros(shape), np.zeros(shape, int)
        backlogs = self._backlogs(budget)
        for stop, (_, starts, group_costs) in enumerate(self._choices, 1):
            cycles, fetched = _group_cycles(group_costs, budget, ahead[starts], rate)
            cycles, fetched = cycles + elapsed[starts], np.minimum(fetched, backlogs[stop])
            if waste is not None:
                lost = np.array([[waste[start:stop].max()] for start in starts])
                cycles += charge * np.maximum(group_costs.memory + lost - budget, 0)
            picks[stop] = pick = (cycles - worth * fetched / rate).argmin(axis=0)
            elapsed[stop], ahead[stop] = cycles[pick, columns], fetched[pick, columns]
        points = map(FrontierPoint, budget.tolist(), map(round, elapsed[-1].tolist()))
        return list(map(self._trace, picks.T.tolist(), points))

    def _backlogs(self, budget: Array) -> list[Array]:
        """At each cut, the most weights that it can pay to have fetched already."""
        candidates, backlogs = self._candidates, [np.zeros_like(budget)]
        for whole, alive in zip(candidates.wholes[::-1], self._cuts[-2::-1], strict=True):
            shortfall = whole.weights - whole.staged * candidates.costs.flash_rate
            wanted = np.maximum(backlogs[-1] + shortfall, whole.double_buffer)
            backlogs.append(np.minimum(np.maximum(budget - alive, 0), wanted))
        return backlogs[::-1]

    def _trace(self, picks: list[int], point: FrontierPoint) -> Plan:
        groups, memory, commands, stop = [], self._cuts[0], 0.0, len(self._choices)
        while stop:
            group, cost = self._choices[stop - 1].candidates[picks[stop]]
            groups.append(group)
            memory = max(memory, ceil(cost.memory))
            commands += cost.commands
            stop = group.start
        return Plan(
            tuple(reversed(groups)), self._candidates.usage.spilled, memory, point, commands
        )


def _group_cycles(
    group: GroupCost, budget: Array, ahead: Array, rate: float
) -> tuple[Array, Array]:
    """The cycles of each group under each budget, and the weights it leaves fetched for later.

    `ahead` is what earlier groups fetched, and `rate` the bytes a cycle at which weights come.
    """
    room, traffic = np.maximum(budget - group.memory, 0), group.commands + group.spills
    ahead = np.minimum(ahead, room)
    resident = np.minimum(room / np.maximum(group.weights, 1), 1)
    fetched = group.weights + group.rereads * (1 - resident) + traffic
    # The penalty grows as the room shrinks from a full double buffer to two thin slices.
    spare = np.maximum(group.double_buffer - 2 * group.min_slice, 1)
    crowding = (group.double_buffer - room) / spare
    busy = group.staged + group.thin_slice_penalty * np.minimum(np.maximum(crowding, 0), 1)
    # Stripes need all their weights at once; otherwise the first slice is enough to start.
    striped = group.rereads > 0
    held = np.where(striped, group.weights * resident, group.min_slice)
    computing = busy + (np.maximum(held - ahead, 0) + group.spills * _SPILL_CHARGE) / rate

    overlapped = np.maximum(computing, (fetched - ahead) / rate)
    in_turn = np.where(room >= group.min_slice, busy + fetched / rate, np.inf)
    staged = np.where(room >= np.minimum(2 * group.min_slice, group.weights), overlapped, in_turn)
    direct = group.direct + traffic / rate
    cycles = np.minimum(staged, direct + striped * resident * (computing - direct))
    left = np.minimum(ahead + cycles * rate - fetched, room - held)
    cycles += group.commands * _COMMAND_CHARGE
    return np.where(budget >= group.memory, cycles, np.inf), np.maximum(left, 0)
