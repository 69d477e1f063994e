"""What each goal minimises, and how many drafts it may try."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

from tosa_lower.ethosu.schedule.draft import Draft
from tosa_lower.ethosu.schedule.goal import FrontierPoint
from tosa_lower.ethosu.schedule.model.groups import STEP_BYTES

_CYCLE_CHARGE, _FLASH_CHARGE = 0.15, 0.3
"""The share of the SRAM that `size` must save to spend the fewest cycles once more, and to add as
many bytes of commands as the weights and the SRAM have together."""
CRAWL = 4
"""Cycles beyond this multiple of the fewest count double: a user who wants those gives `--sram`."""


class Objective(NamedTuple):
    """More drafts find slightly better schedules, and take compile time by the kernel operation."""

    score: Callable[[FrontierPoint, float], float]
    """Of a point and the bytes of its commands. Lower is better."""
    most_drafts: int
    most_tasks: int
    """No further plan is drafted once there are this many kernel operations in all."""

    def best(self, drafts: Iterable[Draft]) -> Draft | None:
        tried, tasks = [], 0
        for draft in islice(drafts, self.most_drafts):
            tried.append(draft)
            tasks += len(draft.tasks)
            if tasks > self.most_tasks:
                break
        if len(tried) == 1:
            return tried[0]
        return min(tried, key=self._score_draft, default=None)

    def _score_draft(self, draft: Draft) -> float:
        return self.score(draft.point, len(draft.tasks) * STEP_BYTES)


def _cycles(sram_exponent: float) -> Callable[[FrontierPoint, float], float]:
    return lambda point, _: point.cycles * (point.sram_bytes + 1) ** sram_exponent


FEWEST_CYCLES = Objective(_cycles(sram_exponent=0.015), most_drafts=4, most_tasks=150)
"""Twice the SRAM must save 1% of the cycles."""
FEWEST_CYCLES_OF_ALL = FEWEST_CYCLES._replace(most_tasks=1000)
WITHIN_LIMIT = Objective(_cycles(sram_exponent=0.001), most_drafts=8, most_tasks=1000)
"""The SRAM is there to be used, so it only breaks ties."""
WITHIN_CACHE = WITHIN_LIMIT._replace(most_drafts=3, most_tasks=400)


def least_sram(fewest_cycles: float, footprint: float, penalty: float) -> Objective:
    """`footprint` is the weights and the SRAM together. Less `penalty` gives up more for SRAM."""

    def score(point: FrontierPoint, commands: float) -> float:
        slowness, growth = point.cycles / (fewest_cycles + 1), commands / (footprint + 1)
        slowness += max(slowness - CRAWL, 0)
        charge = penalty * (_CYCLE_CHARGE * slowness + _FLASH_CHARGE * growth)
        return (point.sram_bytes + 1) * (1 + charge)

    return Objective(score, most_drafts=8, most_tasks=2500)
