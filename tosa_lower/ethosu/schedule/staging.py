"""When each DMA starts and where its weights go, decided on a forecast of the two queues.

Weights are fetched in the order in which they are needed, each as soon as the DMA queue is idle
and some memory stays free until their last use. Whatever finds no room is read from flash.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from tosa_lower.ethosu.hw import blocks, cost
from tosa_lower.ethosu.hw.kernel import Kernel
from tosa_lower.ethosu.hw.program import Region
from tosa_lower.ethosu.hw.registers import SHRAM_REGION
from tosa_lower.ethosu.schedule.constants import Constants, Parcel
from tosa_lower.ethosu.schedule.jobs import Job
from tosa_lower.ethosu.schedule.layout import Layout
from tosa_lower.ethosu.schedule.prices import Choice, Prices
from tosa_lower.ethosu.schedule.result import Allocation, Run, Span, Transfer
from tosa_lower.ethosu.schedule.space import Tenancy
from tosa_lower.ethosu.schedule.tables import place_tables

_LOOKAHEAD = 400
"""Jobs. The bound keeps the search for room linear in the size of the network."""
_RUN_WORDS, _TRANSFER_WORDS = 24, 8
"""About how many command words each takes."""


class _Copy(NamedTuple):
    address: int
    ready: float


class Stager:
    def __init__(
        self,
        jobs: Sequence[Job],
        parcels: Sequence[Parcel | None],
        layout: Layout,
        prices: Prices,
        constants: Constants,
        budget: int,
    ) -> None:
        self._jobs, self._parcels, self._prices, self._budget = jobs, parcels, prices, budget
        self._space = layout.sram.space.stretched([job.moment for job in jobs])
        tables = [job.piece.operation.activation.table for job in jobs]
        self._slots, self._tables = place_tables(
            prices.accelerator, [None if each is None else constants.array(each) for each in tables]
        )
        users: dict[object, list[int]] = {}
        for index, job in enumerate(jobs):
            if job.stay is not None:
                users.setdefault((job.stay, parcels[index]), []).append(index)
        self._wanted = deque(users.values())
        """For each copy still to make, the jobs that read it."""
        self._copies: dict[int, _Copy] = {}
        self._table_ready: dict[int, float] = {}
        self._word = cost.word_cycles(prices.target)
        self._issued = self._flash_idle = self._ended_before = self.cycles = 0.0
        self.commands: list[Run | Transfer] = []
        self.allocations: list[Allocation] = []
        for index in range(len(jobs)):
            self._fetch_for(index)
            self._fetch_ahead(index)
            self._run(index)

    def _fetch_for(self, index: int) -> None:
        """Starts whatever this job needs and does not have yet."""
        if self._tables and self._tables[0].first_use == index:
            self._fetch_table(index)
        if self._wanted and self._wanted[0][0] == index:
            if not self._fetch_weights(index, index - 1) and not (
                self._is_worth_a_stall(self._wanted[0]) and self._fetch_weights(index, index)
            ):
                self._wanted.popleft()

    def _is_worth_a_stall(self, users: list[int]) -> bool:
        """Whether a copy pays even if the array idles while it is made."""
        saved = sum(
            self._choice(user, Region.CONSTANTS).cycles
            - self._choice(user, self._prices.sram).cycles
            for user in users
        )
        return saved > self._transfer_cycles(self._parcel(users[0]).span, self._prices.sram)

    def _fetch_ahead(self, index: int) -> None:
        """Starts more transfers, for as long as they do not hold up this job."""
        while max(self._issued, self._flash_idle) <= max(self.cycles, self._ready(index)):
            table = self._tables[0] if self._tables else None
            if table and table.last_conflict < index - 1:
                self._fetch_table(index)
            elif not (
                self._wanted
                and self._wanted[0][0] < index + _LOOKAHEAD
                and self._fetch_weights(index, index - 1)
            ):
                return

    def _fetch_table(self, index: int) -> None:
        table, slot, first_use, conflict = self._tables.popleft()
        address = blocks.table_address(self._prices.accelerator, slot)
        transfer = Transfer(table, SHRAM_REGION, address)
        self._table_ready[first_use] = self._transfer(transfer, stalls=conflict == index - 1)

    def _fetch_weights(self, index: int, first: int) -> bool:
        """Copies the next weights to memory that no job from `first` on uses, if there is any."""
        users = self._wanted[0]
        span = self._parcel(users[0]).span
        tenancy = Tenancy(max(first, 0), users[-1] + 1, 0, span.nbytes)
        address = self._space.lowest([tenancy])
        if address + span.nbytes > self._budget:
            return False
        self._space.occupy(address, [tenancy])
        self._wanted.popleft()
        region = self._prices.sram
        ready = self._transfer(Transfer(span, region, address), stalls=first == index)
        self._copies.update(dict.fromkeys(users, _Copy(address, ready)))
        name = ", ".join(self._jobs[users[0]].piece.operation.sources)
        self.allocations.append(
            Allocation(name, "weights", region, address, span.nbytes, tenancy.start, users[-1])
        )
        return True

    def _transfer(self, transfer: Transfer, stalls: bool) -> float:
        """Gives the time at which it ends. One that `stalls` waits for every earlier job."""
        free = self.cycles if stalls else self._ended_before
        self._issued = max(self._issued, self._flash_idle, free) + _TRANSFER_WORDS * self._word
        self._flash_idle = self._issued + self._transfer_cycles(transfer.source, transfer.region)
        self.commands.append(transfer)
        return self._flash_idle

    def _transfer_cycles(self, source: Span, region: int) -> float:
        return float(cost.dma_cycles(self._prices.target, source.nbytes, Region.CONSTANTS, region))

    def _ready(self, index: int) -> float:
        copy = self._copies.get(index)
        return max(copy.ready if copy else 0, self._table_ready.get(index, 0))

    def _run(self, index: int) -> None:
        job, parcel, copy = self._jobs[index], self._parcels[index], self._copies.get(index)
        region = self._prices.sram if copy else Region.CONSTANTS
        block, cycles = self._choice(index, region)
        commands = _RUN_WORDS * self._word
        self._issued = max(self._issued + commands, self._ready(index), self._ended_before)
        start = max(self._issued, self.cycles)
        self._flash_idle += commands
        streams = None
        if parcel:
            streams = parcel.streams(region, copy.address if copy else parcel.span.address)
        if parcel and not copy:
            passes = blocks.ceil_div(job.kernel.ofm.shape[0], block.height)
            passes *= blocks.ceil_div(job.kernel.ofm.shape[1], block.width)
            reading = passes * parcel.span.nbytes / self._prices.flash_rate
            self._flash_idle = max(self._flash_idle, start) + reading
            cycles = max(cycles, self._flash_idle - start)
        self._ended_before, self.cycles = self.cycles, start + cycles
        operation, padding = job.piece.operation, job.piece.padding
        slot = self._slots[index]
        self.commands.append(
            Run(operation, job.kernel, block, job.ofm, job.reads, padding, streams, slot)
        )

    def _choice(self, index: int, region: int) -> Choice:
        job = self._jobs[index]
        kernel: Kernel = self._prices.with_weights(job.kernel, job.piece.operation, region)
        return self._prices.best_at_depth(kernel, job.block.depth)

    def _parcel(self, index: int) -> Parcel:
        parcel = self._parcels[index]
        assert parcel is not None
        return parcel
