"""A layout with its kernel operations. The size of their weights is still only foreseen."""

from collections.abc import Sequence
from functools import cached_property

from tosa_lower.ethosu.hw import blocks, limits
from tosa_lower.ethosu.schedule.jobs import make_jobs
from tosa_lower.ethosu.schedule.layout import Layout
from tosa_lower.ethosu.schedule.prices import Prices
from tosa_lower.ethosu.schedule.result import Point
from tosa_lower.ethosu.schedule.staging import Staging, stage


class Draft:
    def __init__(self, layout: Layout, prices: Prices, budget: int) -> None:
        """Weights take the SRAM that the layout leaves free under the budget."""
        self.layout, self.prices = layout, prices
        self.budget = blocks.round_up(budget, limits.ALIGNMENT)
        self._space = layout.occupancy(self.budget)
        self.jobs = make_jobs(layout, prices, self._space)
        self.sizes = [
            prices.load_bytes(job.operation, job.kernel.ofm.shape[2]) for job in self.jobs
        ]

    @cached_property
    def point(self) -> Point:
        return self.point_of(self.stage(self.sizes))

    def stage(self, sizes: Sequence[int]) -> Staging:
        return stage(self.jobs, sizes, self._space, self.prices)

    def point_of(self, staging: Staging) -> Point:
        sram = blocks.round_up(max(self.layout.sram.nbytes, staging.top), limits.ALIGNMENT)
        return Point(sram, round(staging.cycles))
