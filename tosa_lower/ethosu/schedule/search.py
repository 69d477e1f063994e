"""The frontier between SRAM and cycles, and the point on it that a goal asks for."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from tosa_lower.errors import Error
from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.system import Target
from tosa_lower.ethosu.operations import Buffer, Network
from tosa_lower.ethosu.schedule.draft import Draft, Progress
from tosa_lower.ethosu.schedule.graph import Graph
from tosa_lower.ethosu.schedule.layout import Layout
from tosa_lower.ethosu.schedule.plan import Plan, Planner
from tosa_lower.ethosu.schedule.prices import Prices
from tosa_lower.ethosu.schedule.result import Point, Schedule
from tosa_lower.ethosu.schedule.survey import Survey

_STRIPE_HEIGHTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 1024)
_TALL_STRIPE_HEIGHTS = (8, 16, 32, 128, 1024)
_CYCLE_CHARGE = 0.1
_RETRIES = 24
_BUDGETS = 48
_NAMED_TENSORS = 8


@dataclass(frozen=True)
class Goal:
    optimise: Literal["performance", "size"] = "performance"
    sram: int | None = None
    """A hard limit in bytes."""


class DoesNotFit(Error):
    """No schedule was found within the SRAM limit."""

    def __init__(self, limit: int, least: int, live: list[tuple[str, int]]) -> None:
        super().__init__(limit, least, live)
        self.limit, self.least, self.live = limit, least, live

    def __str__(self) -> str:
        lines = [
            f"the model does not fit in {self.limit:,} bytes of SRAM: the least reached is "
            f"{self.least:,} (--sram {self.least}). Live at the peak:",
            *(f"  '{name}': {nbytes:,} bytes" for name, nbytes in self.live[:_NAMED_TENSORS]),
        ]
        if rest := self.live[_NAMED_TENSORS:]:
            lines.append(f"  {len(rest)} more: {sum(nbytes for _, nbytes in rest):,} bytes")
        return "\n".join(lines)


class _Preference(NamedTuple):
    demerit: Callable[[Point], float]
    plans: int
    jobs: int
    """No further plan is drafted once there are this many kernel operations in all."""


_FAST = _Preference(lambda point: point.cycles * (point.sram_bytes + 1) ** 0.015, 4, 150)
"""Twice the SRAM must save 1% of the cycles."""
_WITHIN = _Preference(lambda point: point.cycles * (point.sram_bytes + 1) ** 0.001, 8, 1000)


def _small(fewest_cycles: int, charge: float) -> _Preference:
    """Each multiple of the fewest cycles must save about this share of the SRAM."""
    rate = charge / max(fewest_cycles, 1)
    return _Preference(lambda point: (point.sram_bytes + 1) * (1 + rate * point.cycles), 8, 2500)


class Search:
    def __init__(self, network: Network, target: Target) -> None:
        self._target = target
        self._graph = Graph(network)
        self._prices = Prices(self._graph, target)
        self._ports = frozenset(self._graph.ports if target.dedicated_sram else ())
        self._layouts: dict[object, Layout] = {}

    def schedule(self, goal: Goal, progress: Progress | None = None) -> Schedule:
        cache = self._target.arena_cache_size if self._target.dedicated_sram else None
        limit = min((each for each in (goal.sram, cache) if each is not None), default=None)
        draft = None
        if goal.optimise == "size":
            draft = self._small(_CYCLE_CHARGE)
        elif goal.sram is None:
            draft = self._fast()
        if draft is None or (limit is not None and draft.budget > limit):
            assert limit is not None
            draft = self._within(limit)
        return draft.finish(progress)

    def frontier(self) -> list[Point]:
        """Foreseen points, from the least SRAM to the fewest cycles."""
        planner = self._thorough
        points: list[Point] = []
        plans = planner.plans(_budgets(planner.least(), planner.most()))
        for point in sorted(plan.point for plan in plans):
            if not points or point.cycles < points[-1].cycles * 0.999:
                points.append(point)
        return points

    @cached_property
    def _thorough(self) -> Planner:
        return self._planner(self._ports, 0, _STRIPE_HEIGHTS)

    def _fast(self) -> Draft:
        planner = self._planner(self._ports, 0, _TALL_STRIPE_HEIGHTS)
        plans = planner.plans(_budgets(planner.least(), planner.most()))
        return self._best(plans, _FAST)

    def _small(self, charge: float) -> Draft:
        planner = self._thorough
        least = planner.least()
        fewest = min(plan.point.cycles for plan in planner.plans([planner.most()]))
        return self._best(planner.plans(_budgets(least, 2 * least)), _small(fewest, charge))

    def _within(self, limit: int) -> Draft:
        plans: list[Plan] = []
        usable = min(limit - limit % limits.ALIGNMENT, self._ample())
        for spilled in self._spills(limit):
            planner = self._planner(spilled, limit // 2, _STRIPE_HEIGHTS)
            least = planner.least()
            plans += planner.plans(_budgets(least, usable))
        plans.sort(key=lambda plan: (plan.memory > limit, plan.point.cycles))
        layouts = map(self._lay_out, _distinct(plans, _RETRIES))
        fitting = (layout for layout in layouts if layout.sram.nbytes <= usable)
        drafts = _affordable((Draft(each, self._prices, usable) for each in fitting), _WITHIN)
        if draft := min(drafts, key=lambda each: _WITHIN.demerit(each.point), default=None):
            return draft
        smallest = self._smallest()
        if smallest.sram.nbytes > usable:
            raise DoesNotFit(limit, smallest.sram.nbytes, smallest.alive_at_peak())
        return Draft(smallest, self._prices, usable)

    def _ample(self) -> int:
        """More SRAM than any schedule can put to use."""
        weights = sum(self._prices.load(node).whole for node in self._graph.nodes)
        return 2 * (sum(self._graph.sizes.values()) + weights)

    def _smallest(self) -> Layout:
        """The same for every limit, so that the least figure reported is one that compiles."""
        if self._target.dedicated_sram:
            return self._lay_out(self._planner(frozenset(self._graph.sizes), 0, ()).plans([0])[0])
        self._small(_CYCLE_CHARGE)
        self._small(_CYCLE_CHARGE / 1000)
        return min(self._layouts.values(), key=lambda layout: layout.sram.nbytes)

    def _best(self, plans: list[Plan], preference: _Preference) -> Draft:
        """Drafts the plans that are foreseen to be best, and keeps the one that is."""

        def draft(plan: Plan) -> Draft:
            layout = self._lay_out(plan)
            return Draft(
                layout, self._prices, layout.sram.nbytes + plan.point.sram_bytes - plan.memory
            )

        plans.sort(key=lambda plan: preference.demerit(plan.point))
        first, *others = _affordable(map(draft, _distinct(plans, preference.plans)), preference)
        if not others:
            return first
        return min(first, *others, key=lambda each: preference.demerit(each.point))

    def _spills(self, limit: int) -> Iterator[frozenset[Buffer]]:
        """With dedicated SRAM: ever more of the largest buffers that could lie outside it."""
        if not self._target.dedicated_sram:
            yield self._ports
            return
        sizes = self._graph.sizes.items()
        thresholds = (limit, limit // 2, limit // 4, limit // 16, 0)
        yield from dict.fromkeys(
            self._ports | {buffer for buffer, size in sizes if size > threshold}
            for threshold in thresholds
        )

    def _planner(self, spilled: frozenset[Buffer], floor: int, heights: tuple[int, ...]) -> Planner:
        return Planner(Survey(self._prices, spilled, floor, heights))

    def _lay_out(self, plan: Plan) -> Layout:
        key = (plan.groups, plan.spilled)
        if key not in self._layouts:
            self._layouts[key] = Layout(self._graph, plan, self._prices.sram)
        return self._layouts[key]


def _affordable(drafts: Iterable[Draft], preference: _Preference) -> Iterator[Draft]:
    jobs = 0
    for draft in islice(drafts, preference.plans):
        yield draft
        jobs += len(draft.jobs)
        if jobs > preference.jobs:
            return


def _budgets(least: int, most: int) -> list[int]:
    spread = np.geomspace(max(least, 1), max(most, least, 1), _BUDGETS)
    return sorted({least, *(max(round(each), least) for each in spread.tolist())})


def _distinct(plans: list[Plan], count: int) -> list[Plan]:
    """The first few that differ in their groups."""
    first: dict[object, Plan] = {}
    for plan in plans:
        first.setdefault((plan.groups, plan.spilled), plan)
    return list(first.values())[:count]
