"""The frontier between SRAM and cycles, and the point on it that a goal asks for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tosa_lower.errors import Error
from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.system import Target
from tosa_lower.ethosu.operations import Buffer, Network
from tosa_lower.ethosu.schedule.finish import Progress, finish
from tosa_lower.ethosu.schedule.graph import Graph
from tosa_lower.ethosu.schedule.groups import Survey
from tosa_lower.ethosu.schedule.layout import Layout
from tosa_lower.ethosu.schedule.plan import Plan, Planner
from tosa_lower.ethosu.schedule.prices import Prices
from tosa_lower.ethosu.schedule.result import Point, Schedule

_STRIPE_HEIGHTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_TALL_STRIPE_HEIGHTS = (8, 16, 32)
_SRAM_WEIGHT = 0.05
"""`performance` minimises cycles * SRAM ** this: twice the SRAM must save 3.4% of the cycles."""
_CYCLE_WEIGHT = 0.15
"""`size` minimises SRAM * cycles ** this: twice the cycles must save 10% of the SRAM."""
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


class Search:
    def __init__(self, network: Network, target: Target) -> None:
        self._target = target
        self._graph = Graph(network)
        self._prices = Prices(self._graph, target)
        self._ports = frozenset(self._graph.ports if target.dedicated_sram else ())

    def schedule(self, goal: Goal, progress: Progress | None = None) -> Schedule:
        layout, budget = self._choose(goal)
        return finish(layout, self._prices, budget, progress)

    def frontier(self) -> list[Point]:
        """Foreseen points, from the least SRAM to the fewest cycles."""
        planner = self._planner(self._ports, 0, _STRIPE_HEIGHTS)
        points: list[Point] = []
        for plan in planner.plans(_budgets(planner.least(), planner.most())):
            if not points or plan.cycles < points[-1].cycles * 0.999:
                points.append(Point(plan.budget, round(plan.cycles)))
        return points

    def _choose(self, goal: Goal) -> tuple[Layout, int]:
        """A layout, and the SRAM up to which weights may join it."""
        limit = goal.sram
        if limit is None and self._target.dedicated_sram:
            limit = self._target.arena_cache_size
        if goal.optimise == "size":
            layout, budget = self._small()
        elif goal.sram is None:
            layout, budget = self._fast()
        if limit is None or ((goal.sram is None or goal.optimise == "size") and budget <= limit):
            return layout, budget
        limit -= limit % limits.ALIGNMENT
        return self._within(limit), limit

    def _fast(self) -> tuple[Layout, int]:
        planner = self._planner(self._ports, 0, _TALL_STRIPE_HEIGHTS)
        plans = planner.plans(_budgets(planner.least(), planner.most()))
        plan = min(plans, key=lambda each: each.cycles * each.budget**_SRAM_WEIGHT)
        layout = self._lay_out(plan, plan.memory)
        return layout, max(plan.budget, layout.sram.nbytes)

    def _small(self) -> tuple[Layout, int]:
        def demerit(budget: int, plan: Plan) -> float:
            return float(budget * plan.cycles**_CYCLE_WEIGHT)

        planner = self._planner(self._ports, 0, _STRIPE_HEIGHTS)
        least = planner.least()
        plans = planner.plans(_budgets(least, min(2 * least, planner.most())))
        plans.sort(key=lambda plan: demerit(plan.budget, plan))
        best: tuple[float, Layout, int] | None = None
        for plan in _distinct(plans, 6):
            if best and best[0] <= demerit(plan.budget, plan):
                break
            layout = self._lay_out(plan, plan.memory)
            budget = layout.sram.nbytes + plan.budget - plan.memory
            if not best or demerit(budget, plan) < best[0]:
                best = demerit(budget, plan), layout, budget
        assert best is not None
        return best[1:]

    def _within(self, limit: int) -> Layout:
        plans: list[Plan] = []
        for spilled in self._spills(limit):
            planner = self._planner(spilled, int(limit * 0.8), _STRIPE_HEIGHTS)
            least = planner.least()
            plans += planner.plans(_budgets(least, limit) if least <= limit else [least])
        plans.sort(key=lambda plan: (plan.memory > limit, plan.cycles))
        for plan in _distinct(plans, 12):
            layout = self._lay_out(plan, limit)
            if layout.sram.nbytes <= limit:
                return layout
        smallest = min(self._smallest(), key=lambda layout: layout.sram.nbytes)
        if smallest.sram.nbytes > limit:
            raise DoesNotFit(limit, smallest.sram.nbytes, smallest.alive_at_peak())
        return smallest

    def _smallest(self) -> Iterator[Layout]:
        """The same for every limit, so that the least figure reported is one that compiles."""
        if self._target.dedicated_sram:
            yield self._lay_out(self._planner(frozenset(self._graph.sizes), 0, ()).plans([0])[0], 0)
            return
        yield self._small()[0]
        planner = self._planner(self._ports, 0, _STRIPE_HEIGHTS)
        least = planner.least()
        for plan in _distinct(planner.plans(_budgets(least, least * 5 // 4)), 4):
            yield self._lay_out(plan, 0)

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

    def _lay_out(self, plan: Plan, enough: int) -> Layout:
        return Layout(self._graph, plan, self._prices.sram, enough)


def _budgets(least: int, most: int) -> list[int]:
    spread = np.geomspace(max(least, 1), max(most, least, 1), _BUDGETS)
    return sorted({least, *(max(round(each), least) for each in spread.tolist())})


def _distinct(plans: list[Plan], count: int) -> list[Plan]:
    """The first few that differ in their groups."""
    first: dict[object, Plan] = {}
    for plan in plans:
        first.setdefault((plan.groups, plan.spilled), plan)
    return list(first.values())[:count]
