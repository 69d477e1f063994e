"""Divides the nodes into groups: the fastest division for each of many budgets at once."""

from math import ceil
from typing import NamedTuple

import numpy as np

from tosa_lower.ethosu.operations import Buffer
from tosa_lower.ethosu.schedule.groups import Group, Outlook
from tosa_lower.ethosu.schedule.result import Point
from tosa_lower.ethosu.schedule.survey import Survey
from tosa_lower.ports import Array

_COMMAND_CHARGE = 0.5
"""The share of their fetch time that commands cost even when hidden, for the flash they take."""
_PREFETCH_WORTHS = (0.1, 0.9)
"""The share of the weights fetched early that saves time later is unknown. These are tried."""


class Plan(NamedTuple):
    groups: tuple[Group, ...]
    spilled: frozenset[Buffer]
    """With dedicated SRAM, the buffers that lie outside it when whole."""
    memory: int
    """The foreseen peak of the feature maps."""
    point: Point
    """Weights may fill the rest of this SRAM."""


class Planner:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._groups: list[tuple[Group, ...]] = []
        self._outlooks: list[Array] = []
        self._starts: list[Array] = []
        for stop in range(1, len(survey.graph.nodes) + 1):
            groups, outlooks = zip(*survey.options(stop), strict=True)
            self._groups.append(groups)
            self._outlooks.append(np.array(outlooks, float).T[:, :, None])
            self._starts.append(np.array([group.start for group in groups]))

    def least(self) -> int:
        """The smallest budget that has a plan."""
        peaks = np.zeros(len(self._groups) + 1)
        peaks[0] = self._survey.footprint.cuts[0]
        for index, (starts, outlooks) in enumerate(zip(self._starts, self._outlooks, strict=True)):
            peaks[index + 1] = np.maximum(peaks[starts], outlooks[0, :, 0]).min()
        return ceil(float(peaks[-1]))

    def most(self) -> int:
        """A budget beyond which nothing is gained."""
        wholes = self._survey.wholes
        memory = max((each.memory for each in wholes), default=self._survey.footprint.cuts[0])
        return int(memory + sum(each.weights for each in wholes))

    def plans(self, budgets: list[int]) -> list[Plan]:
        """Some for each budget, none of which may be under `least()`."""
        worth = np.repeat(_PREFETCH_WORTHS, len(budgets))
        budgets = budgets * len(_PREFETCH_WORTHS)
        limit, columns = np.array(budgets, float), np.arange(len(budgets))
        rate = self._survey.prices.flash_rate
        shape = (len(self._groups) + 1, len(budgets))
        elapsed, ahead, picks = np.zeros(shape), np.zeros(shape), np.zeros(shape, int)
        backlogs = self._backlogs(limit)
        for stop, starts in enumerate(self._starts, 1):
            cycles, fetched = _forecast(
                Outlook(*self._outlooks[stop - 1]), limit, ahead[starts], rate
            )
            cycles, fetched = cycles + elapsed[starts], np.minimum(fetched, backlogs[stop])
            picks[stop] = pick = (cycles - worth * fetched / rate).argmin(axis=0)
            elapsed[stop], ahead[stop] = cycles[pick, columns], fetched[pick, columns]
        return [
            self._trace(picks[:, column].tolist(), budget, float(elapsed[-1, column]))
            for column, budget in enumerate(budgets)
        ]

    def _backlogs(self, budget: Array) -> list[Array]:
        """At each cut, the most weights that it can pay to have fetched already."""
        survey, backlogs = self._survey, [np.zeros_like(budget)]
        for whole, alive in zip(survey.wholes[::-1], survey.footprint.cuts[-2::-1], strict=True):
            shortfall = whole.weights - whole.staged * survey.prices.flash_rate
            wanted = np.maximum(backlogs[-1] + shortfall, whole.ample)
            backlogs.append(np.clip(budget - alive, 0, wanted))
        return backlogs[::-1]

    def _trace(self, picks: list[int], budget: int, cycles: float) -> Plan:
        groups, memory, stop = [], self._survey.footprint.cuts[0], len(self._groups)
        while stop:
            groups.append(self._groups[stop - 1][picks[stop]])
            memory = max(memory, ceil(self._outlooks[stop - 1][0, picks[stop], 0]))
            stop = groups[-1].start
        spilled = self._survey.footprint.spilled
        return Plan(tuple(reversed(groups)), spilled, memory, Point(budget, round(cycles)))


def _forecast(group: Outlook, budget: Array, ahead: Array, rate: float) -> tuple[Array, Array]:
    """The cycles of each group under each budget, and the weights it leaves fetched for later.

    `ahead` is what earlier groups fetched, and `rate` the bytes a cycle at which weights come.
    """
    spare = budget - group.memory
    room = np.maximum(spare, 0)
    ahead = np.minimum(ahead, room)
    resident = np.minimum(room / np.maximum(group.weights, 1), 1)
    fetched = group.weights + group.rereads * (1 - resident) + group.traffic
    # Stripes need all their weights at once; otherwise the first slice is enough to start.
    striped = group.rereads > 0
    first = np.where(striped, group.weights * resident, group.thinnest)
    # With little room the slices, and so the blocks, are thinner than is best.
    crowding = (group.ample - room) / np.maximum(group.ample - 2 * group.thinnest, 1)
    busy = group.staged + group.cramped * np.clip(crowding, 0, 1)
    computing = busy + (np.maximum(first - ahead, 0) + group.traffic * _COMMAND_CHARGE) / rate
    overlapped = np.maximum(computing, (fetched - ahead) / rate)
    in_turn = busy + fetched / rate
    unstaged = group.direct + group.traffic / rate
    direct = np.where(striped, unstaged + resident * (computing - unstaged), unstaged)

    buffers = np.minimum(2 * group.thinnest, group.weights)
    staged = np.where(
        room >= buffers, overlapped, np.where(room >= group.thinnest, in_turn, np.inf)
    )
    cycles = np.minimum(staged, direct)
    held = np.where(striped, group.weights, group.thinnest)
    left = np.minimum(ahead + cycles * rate - fetched, room - held)
    return np.where(spare >= 0, cycles, np.inf), np.maximum(left, 0)
