"""The frontier between SRAM and cycles, and the point on it that a goal asks for."""

from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import chain, islice
from math import inf

import numpy as np

from tosa_lower.base.progress import Progress
from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.hw.system import Target
from tosa_lower.ethosu.network import Network
from tosa_lower.ethosu.operations import Buffer
from tosa_lower.ethosu.schedule.draft import Draft
from tosa_lower.ethosu.schedule.goal import DoesNotFit, FrontierPoint, Goal
from tosa_lower.ethosu.schedule.memory.allocator import MemoryPlan
from tosa_lower.ethosu.schedule.model.costs import CostModel
from tosa_lower.ethosu.schedule.model.graph import ScheduleGraph
from tosa_lower.ethosu.schedule.model.groups import Plan
from tosa_lower.ethosu.schedule.objectives import (
    CRAWL,
    FEWEST_CYCLES,
    FEWEST_CYCLES_OF_ALL,
    WITHIN_CACHE,
    WITHIN_LIMIT,
    Objective,
    least_sram,
)
from tosa_lower.ethosu.schedule.search.candidates import Candidates
from tosa_lower.ethosu.schedule.search.planner import Planner

_HEIGHTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 1024)
"""Rows in a cascade's last stripe. Each one more costs as much search time as the others."""
_FEW_HEIGHTS = (1, 2, 4, 8, 16, 32, 128, 1024)
_TALL_HEIGHTS = (8, 16, 32, 128, 1024)
"""Thinner stripes always cost more cycles than `performance` will pay."""
_SMALL_MAPS = 96 * 1024
"""`performance` stripes nothing to get below this, which spares small networks the search."""
_BUDGETS = 48
"""Planned at once, in geometric steps. More give a finer frontier, in wider arrays."""
_MOST_MISFITS = 12
"""Plans that are allocated before a limit is given up on. Allocation is the slowest stage."""
_REPLANS = 2
"""How often a plan that does not pack is made again, with the bytes that packing lost."""
_ROOMY_MAPS = 512 * 1024
"""Feature maps that peak this high leave room for weights wherever they are smaller. SRAM beyond
that peak then buys only a few percent of the cycles."""
_HOPEFUL = 1.1
"""A plan's memory is an estimate, so one this far over the limit may still fit."""
_SPARE_SRAM = 1.03
"""A plan that packs this much better than estimated is also drafted with the rest for weights."""
_U85_SPEEDUP = 2
"""The Ethos-U85 needs about half the cycles of an Ethos-U55-128 but reads flash no faster, so the
same stripes slow it twice as much. Without this `size` would give it more SRAM."""
_MORE_ROOM = (2, 4)
"""Multiples of its SRAM with which the fastest plan of a small network is drafted again."""
_FRONTIER_STEP = 0.999
"""Each point of the frontier saves at least a thousandth of the cycles."""


class Scheduler:
    def __init__(self, network: Network, target: Target, progress: Progress | None) -> None:
        self._target, self._progress = target, progress
        self._graph = ScheduleGraph(network)
        self._costs = CostModel(self._graph, target)
        self._ports = frozenset(self._graph.ports if target.dedicated_sram else ())
        self._memory_plans: dict[object, MemoryPlan] = {}

    def draft(self, goal: Goal) -> Draft:
        taken = goal.taken_bytes
        try:
            return self._draft(goal)
        except DoesNotFit as misfit:
            live = sorted([*misfit.live, *goal.taken], key=lambda entry: -entry[1])
            raise DoesNotFit(misfit.limit + taken, misfit.least + taken, live) from None

    def forget_plans(self) -> None:
        """Call once the cost model has learnt the real sizes of weights."""
        for planner in ("_tall", "_thorough"):
            vars(self).pop(planner, None)

    def _sram_limits(self, goal: Goal) -> tuple[int | None, int | None]:
        """The bytes of SRAM that a schedule may take, and those that it should keep within."""
        if self._is_frugal(goal):
            return None, self._frugal_bytes()
        dedicated = self._target.arena_cache_size if self._target.dedicated_sram else None
        limit = min((each for each in (goal.sram, dedicated) if each is not None), default=None)
        limit, wish = (
            None if each is None else each - goal.taken_bytes
            for each in (limit, self._target.arena_cache_size)
        )
        return limit, wish

    def ceiling(self, goal: Goal) -> int | None:
        """The lower of those two, if there is either."""
        return min((each for each in self._sram_limits(goal) if each is not None), default=None)

    def most_sram(self, goal: Goal) -> float:
        """What weights may raise a draft's budget to, when they are larger than estimated."""
        if goal.optimise == "size":
            return 0
        ceiling = self.ceiling(goal)
        return inf if ceiling is None else ceiling - ceiling % limits.ALIGNMENT

    def _is_frugal(self, goal: Goal) -> bool:
        has_size = goal.sram is not None or self._target.arena_cache_size is not None
        is_open = goal.optimise == "performance" and not (has_size or self._target.dedicated_sram)
        return goal.is_frugal and is_open

    def _frugal_bytes(self) -> int:
        peak = self._tall.unstriped()
        return peak if peak >= _ROOMY_MAPS else self._tall.buffered()

    def _draft(self, goal: Goal) -> Draft:
        if self._is_frugal(goal):
            return self._unlimited(self._tall, self._frugal_bytes(), FEWEST_CYCLES)
        limit, wish = self._sram_limits(goal)
        if goal.optimise == "size" and _may_fit(self._thorough, limit):
            draft = self._small()
        elif goal.optimise != "size" and goal.sram is None and _may_fit(self._tall, limit):
            draft = self._fast()
        else:
            return self._within(limit or 0, goal.sram is None)
        if limit is None:
            return self._towards(wish, draft)
        return draft if draft.budget <= limit else self._within(limit, goal.sram is None)

    def _towards(self, wish: int | None, draft: Draft) -> Draft:
        """Within the size given for a shared arena, or else as near to it as can be."""
        if wish is None or draft.budget <= wish:
            return draft
        try:
            return self._within(wish)
        except DoesNotFit as misfit:
            return self._within(misfit.least)

    def frontier(self) -> list[FrontierPoint]:
        """Estimated points, from the least SRAM to the fewest cycles."""
        planner = self._thorough
        points: list[FrontierPoint] = []
        plans = planner.plans(_budgets(planner.least(), planner.most()))
        for point in sorted(plan.point for plan in plans):
            if not points or point.cycles < points[-1].cycles * _FRONTIER_STEP:
                points.append(point)
        return points

    @cached_property
    def _thorough(self) -> Planner:
        return self._planner(self._ports, 0, _HEIGHTS)

    @cached_property
    def _tall(self) -> Planner:
        return self._planner(self._ports, _SMALL_MAPS, _TALL_HEIGHTS)

    def _fast(self) -> Draft:
        planner = self._tall
        best = self._unlimited(planner, planner.most(), FEWEST_CYCLES)
        # A plan does not count the latency of its transfers, which more room makes fewer.
        # Nor does it know how well the weights pack, so room is offered beyond its `most`.
        budgets = sorted({min(best.budget * gain, 2 * planner.most()) for gain in _MORE_ROOM})
        roomier = (Draft(best.memory_plan, self._costs, budget) for budget in budgets)
        drafts = chain([best], roomier)
        return (FEWEST_CYCLES_OF_ALL if self._graph.is_tiny else FEWEST_CYCLES).best(drafts) or best

    def _small(self, penalty: float = 1) -> Draft:
        planner = self._thorough
        fewest = min(plan.point.cycles for plan in planner.plans([planner.most()]))
        least = planner.least()
        if self._target.architecture.product == "u85":
            fewest *= _U85_SPEEDUP
        objective = least_sram(fewest, self._weight_bytes() + least, penalty)
        draft = self._unlimited(planner, min(2 * least, planner.unstriped()), objective)
        if draft.point.cycles <= CRAWL * fewest or 2 * least >= planner.unstriped():
            return draft
        # The knee lies further out, as where thin stripes of a sequence each fetch all the weights.
        wider = self._unlimited(planner, planner.unstriped(), objective)
        return objective.best([draft, wider]) or draft

    def _unlimited(self, planner: Planner, most: int, objective: Objective) -> Draft:
        draft = cache(Draft)  # Different plans are often replanned to the same one.

        def drafts(plan: Plan) -> Iterator[Draft]:
            estimated = plan.point.sram_bytes
            memory_plan = self._fitted(planner, plan, estimated)
            budget = memory_plan.sram.nbytes + estimated - plan.memory
            yield draft(memory_plan, self._costs, budget)
            if budget * _SPARE_SRAM < estimated:
                yield draft(memory_plan, self._costs, estimated)

        plans = planner.plans(_budgets(planner.least(), most))
        plans.sort(key=lambda plan: objective.score(plan.point, plan.commands))
        best = objective.best(chain.from_iterable(map(drafts, _distinct(plans))))
        assert best is not None
        return best

    def _within(self, limit: int, is_quick: bool = False) -> Draft:
        """A limit that only the system sets gets the quicker search of `performance`."""
        heights, objective = (_FEW_HEIGHTS, WITHIN_CACHE) if is_quick else (_HEIGHTS, WITHIN_LIMIT)
        usable = max(min(limit, self._ample()), 0)
        usable -= usable % limits.ALIGNMENT
        planners = {each: self._planner(each, usable // 2, heights) for each in self._spills(limit)}
        plans = []
        for planner in planners.values():
            plans += planner.plans(_budgets(planner.least(), usable))
        plans.sort(key=lambda plan: plan.point.cycles)
        hopeful = (plan for plan in _distinct(plans) if plan.memory <= usable * _HOPEFUL)
        memory_plans = (self._fitted(planners[plan.spilled], plan, usable) for plan in hopeful)
        fitting = (
            each for each in islice(memory_plans, _MOST_MISFITS) if each.sram.nbytes <= usable
        )
        if best := objective.best(Draft(each, self._costs, usable) for each in fitting):
            return best
        fallbacks = self._small_memory_plans()
        drafts = (
            Draft(each, self._costs, usable) for each in fallbacks if each.sram.nbytes <= usable
        )
        if best := objective.best(drafts):
            return best
        least = min(fallbacks, key=lambda memory_plan: memory_plan.sram.nbytes)
        raise DoesNotFit(limit, least.sram.nbytes, least.alive_at_peak())

    def _ample(self) -> int:
        """More SRAM than any schedule can put to use."""
        return 2 * (sum(self._graph.sizes.values()) + self._weight_bytes())

    def _weight_bytes(self) -> int:
        return sum(self._costs.load(node).whole for node in self._graph.nodes)

    def _small_memory_plans(self) -> list[MemoryPlan]:
        """The same whatever the limit, so that the least figure reported is one that compiles."""
        if self._target.dedicated_sram:
            all_spilled = self._planner(frozenset(self._graph.sizes), floor=0, heights=())
            return [self._allocate(all_spilled.plans([0])[0])]
        self._memory_plans.clear()
        self._small()
        self._small(penalty=0.001)
        return list(self._memory_plans.values())

    def _spills(self, limit: int) -> Iterable[frozenset[Buffer]]:
        """With dedicated SRAM: ever more of the largest buffers that could lie outside it."""
        if not self._target.dedicated_sram:
            return [self._ports]
        sizes = self._graph.sizes.items()
        return dict.fromkeys(
            self._ports | {buffer for buffer, size in sizes if size > threshold}
            for threshold in (limit, limit // 2, limit // 4, limit // 16, 0)
        )

    def _planner(self, spilled: frozenset[Buffer], floor: int, heights: tuple[int, ...]) -> Planner:
        return Planner(Candidates(self._costs, spilled, floor, heights), self._progress)

    def _fitted(self, planner: Planner, plan: Plan, ceiling: int) -> MemoryPlan:
        """Where buffers do not pack under the ceiling, plans again with more to spare there."""
        memory_plans, waste = [self._allocate(plan)], np.zeros(len(self._graph.nodes))
        while memory_plans[-1].sram.nbytes > ceiling and len(memory_plans) <= _REPLANS:
            waste += memory_plans[-1].overflow(ceiling)
            memory_plans.append(self._allocate(planner.replanned(plan, waste)))
        return min(memory_plans, key=lambda memory_plan: memory_plan.sram.nbytes)

    def _allocate(self, plan: Plan) -> MemoryPlan:
        key = (plan.groups, plan.spilled)
        if key not in self._memory_plans:
            if self._progress:
                # How many memory plans a search needs is not known in advance, so the count wraps.
                self._progress(len(self._memory_plans) % _MOST_MISFITS, _MOST_MISFITS)
            self._memory_plans[key] = MemoryPlan(self._graph, plan, self._costs.sram)
        return self._memory_plans[key]


def _may_fit(planner: Planner, limit: int | None) -> bool:
    return limit is None or planner.least() <= limit * _HOPEFUL


def _budgets(least: int, most: int) -> list[int]:
    spread = np.geomspace(max(least, 1), max(most, least, 1), _BUDGETS)
    return sorted({least, *(max(round(each), least) for each in spread.tolist())})


def _distinct(plans: list[Plan]) -> Iterator[Plan]:
    """Those whose groups differ from all before."""
    seen = set()
    for plan in plans:
        if (key := (plan.groups, plan.spilled)) not in seen:
            seen.add(key)
            yield plan
