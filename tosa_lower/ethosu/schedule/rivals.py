"""Further drafts, for when the scheduler's own forecast cannot pick the fastest.

The forecast knows neither how long commands take to fetch nor which waits drain the pipeline.
That matters in tiny networks and in streams of many short operations, above all those of
recurrent networks, so the backend finishes each of these drafts and times its stream.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import inf

from tosa_lower.ethosu.hw.limits import ALIGNMENT
from tosa_lower.ethosu.hw.weights import RECORD_BYTES
from tosa_lower.ethosu.operations import Convolution
from tosa_lower.ethosu.schedule.draft import Draft
from tosa_lower.ethosu.schedule.goal import DoesNotFit, FrontierPoint, Goal
from tosa_lower.ethosu.schedule.model.costs import CostModel
from tosa_lower.ethosu.schedule.model.nodes import ScheduleNode
from tosa_lower.ethosu.schedule.objectives import FEWEST_CYCLES, WITHIN_LIMIT
from tosa_lower.ethosu.schedule.scheduler import Scheduler

_CLIFF = 1.25
"""A schedule this much slower than its draft had weights that just missed their room in SRAM."""
_LATENCY_SHARE = 0.25
"""Operations are short if starting them takes more than this share of the cycles."""
_RECURRING_SHARE = 0.4
"""A network is recurrent if more than this share of its weight traffic has been fetched before."""
_ENCODING_MARGIN = 1.1
"""Encoded weights may be this much larger than estimated."""


def rivals(search: Scheduler, goal: Goal, first: Draft, finished: FrontierPoint) -> Iterator[Draft]:
    """`first` is the search's answer to the goal, and `finished` what its real weights made of it.

    Every rival meets the goal's limits too.
    """
    if finished.cycles > _CLIFF * first.point.cycles:
        search.forget_plans()
        with suppress(DoesNotFit):
            yield search.draft(goal)
    if goal.optimise != "performance":
        return
    costs = first.costs
    sharers = _sharers(costs)
    traffic = sum(costs.load(node).whole for node in costs.graph.nodes)
    again = sum(costs.load(node).whole for nodes in sharers for node in nodes[1:])
    is_recurrent = again > _RECURRING_SHARE * traffic
    has_short_operations = len(first.tasks) * costs.latency > _LATENCY_SHARE * first.point.cycles
    if not (is_recurrent or has_short_operations or costs.graph.is_tiny):
        return
    with suppress(DoesNotFit):
        yield search.draft(replace(goal, optimise="size"))
    if not ((is_recurrent or costs.graph.is_tiny) and costs.staging_pays):
        return
    if costs.graph.is_tiny:  # Its first fetch hides behind nothing, so none at all may be faster.
        yield Draft(first.memory_plan, costs, first.memory_plan.sram.nbytes)
    limit = search.ceiling(goal)
    if goal.sram is None:  # `first` may have slices that pay only as long as weights are slow.
        most = sys.maxsize if limit is None else limit + goal.taken_bytes
        with suppress(DoesNotFit):
            yield (first := search.draft(replace(goal, sram=most)))
    if draft := _keeping(first, sharers, limit):
        yield draft


def rank(goal: Goal, timed: FrontierPoint) -> float:
    """Of a finished stream. The lowest wins."""
    return (FEWEST_CYCLES if goal.sram is None else WITHIN_LIMIT).score(timed, 0)


def _sharers(costs: CostModel) -> list[list[ScheduleNode]]:
    """Each set of several nodes with the same weights."""
    sets: dict[object, list[ScheduleNode]] = {}
    for node in costs.graph.nodes:
        keys = [id(each.weights) for each in node.operations if isinstance(each, Convolution)]
        if len(keys) == len(node.operations):
            sets.setdefault(tuple(keys), []).append(node)
    return [nodes for nodes in sets.values() if len(nodes) > 1]


def _keeping(first: Draft, sharers: list[list[ScheduleNode]], limit: int | None) -> Draft | None:
    """With as many shared weights in SRAM as fit, the most often used first."""
    costs, kept, nbytes = first.costs, set(), 0
    room = inf if limit is None else limit - first.memory_plan.sram.nbytes
    for nodes in sorted(sharers, key=len, reverse=True):
        operations = nodes[0].operations
        records = sum(each.ofm.shape[2] for each in operations) * RECORD_BYTES
        if (needed := nbytes + max(costs.load(nodes[0]).whole - records, 0)) <= room:
            nbytes = needed
            kept.update(nodes)
    # The other weights keep the room that they had.
    budget = first.point.sram_bytes + int(nbytes * _ENCODING_MARGIN)
    budget = budget if limit is None else min(budget, limit - limit % ALIGNMENT)
    return Draft(first.memory_plan, costs, budget, kept) if kept else None
