"""A draft to a schedule: encoded weights, their transfers, and every address."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain

from tosa_lower.base.progress import Progress
from tosa_lower.ethosu.hw.kernel import Kernel
from tosa_lower.ethosu.hw.program import Region
from tosa_lower.ethosu.hw.registers import TABLE_REGION
from tosa_lower.ethosu.operations import ComputedConvolution, Operation, RowGather
from tosa_lower.ethosu.schedule.draft import Draft
from tosa_lower.ethosu.schedule.model.costs import WeightResidency
from tosa_lower.ethosu.schedule.result import (
    Allocation,
    Command,
    DmaCommand,
    GatherCommand,
    KernelCommand,
    PlacedView,
    Schedule,
    WeightRange,
    WeightStreams,
)
from tosa_lower.ethosu.schedule.weights.constants import Constants, Encoder
from tosa_lower.ethosu.schedule.weights.staging import Launch, WeightBuffer
from tosa_lower.ethosu.schedule.weights.tables import TableLoad

_SETBACK = 1.02
"""Real weights that cost this much more time than estimated ones call for a second draft.
A lower figure recovers smaller losses, and encodes some weights twice more often."""


def finish(draft: Draft, encoder: Encoder, most_sram: float, progress: Progress | None) -> Schedule:
    """Weights that are larger than estimated may take the draft's budget up to `most_sram`."""
    costs, encoded = draft.costs, _Encoded(draft, encoder, progress)
    is_set_back = encoded.lost_a_copy() and encoded.staging.cycles > draft.point.cycles * _SETBACK
    if is_set_back or costs.graph.is_tiny:
        costs.correct(encoded.real_sizes())
        budget = max(draft.budget, min(draft.budget + encoded.excess(), most_sram))
        again = _Encoded(Draft(draft.memory_plan, costs, int(budget), draft.kept), encoder, None)
        encoded = min(encoded, again, key=lambda each: each.staging.cycles)
    return encoded.schedule()


class _Encoded:
    def __init__(self, draft: Draft, encoder: Encoder, progress: Progress | None) -> None:
        self._draft, self._sram, self._constants = draft, draft.costs.sram, Constants()
        self.encodings = encoder.encodings(draft.tasks, progress)
        self.staging = draft.stage([encoding.nbytes for encoding in self.encodings])

    def lost_a_copy(self) -> bool:
        """Whether weights that were meant for SRAM found no room."""
        launches = (event for event in self.staging.events if isinstance(event, Launch))
        return any(self._draft.tasks[each.task].copy and not each.copy for each in launches)

    def real_sizes(self) -> Iterator[tuple[Kernel, Operation, int]]:
        for task, encoding in zip(self._draft.tasks, self.encodings, strict=True):
            yield task.kernel, task.operation, encoding.nbytes

    def excess(self) -> int:
        """The bytes by which the copies of weights are larger than estimated."""
        sizes = zip(self._draft.tasks, self.encodings, self._draft.sizes, strict=True)
        copies = {task.copy: real.nbytes - estimate for task, real, estimate in sizes if task.copy}
        return sum(max(each, 0) for each in copies.values())

    def schedule(self) -> Schedule:
        memory_plan, point = self._draft.memory_plan, self._draft.point_of(self.staging)
        sizes = {region: packing.nbytes for region, packing in memory_plan.packings.items()}
        sizes[self._sram] = point.sram_bytes
        commands = tuple(chain.from_iterable(map(self._commands, self.staging.events)))
        in_arena = memory_plan.graph.ports.keys() - memory_plan.graph.placed.keys()
        return Schedule(
            commands=commands,
            constants=self._constants.to_bytes(),
            arena_bytes=sizes[Region.ARENA],
            fast_bytes=sizes.get(Region.FAST, 0),
            port_addresses={buffer: memory_plan.address(buffer) for buffer in in_arena},
            allocations=self._by_kernel(chain(self._feature_maps(), self._weights())),
            point=point,
        )

    def _commands(self, event: Launch | WeightBuffer | TableLoad) -> Sequence[Command]:
        if isinstance(event, Launch):
            return [self._run(event)]
        if isinstance(event, TableLoad):
            address = self._draft.costs.architecture.table_address + event.offset
            return [DmaCommand(self._constants.add_array(event.table), TABLE_REGION, address)]
        records, weights = self._constants.add_weights(self.encodings[event.users[0]])
        residency = self._draft.tasks[event.users[0]].residency
        if residency is WeightResidency.KEPT:
            assert weights.nbytes <= event.nbytes
            return [DmaCommand(weights, self._sram, event.address)]
        if residency is WeightResidency.RECORDS:
            return [DmaCommand(records, self._sram, event.address)]
        if not weights.nbytes or weights.address == records.address + records.nbytes:
            return [
                DmaCommand(WeightRange(records.address, event.nbytes), self._sram, event.address)
            ]
        return [
            DmaCommand(records, self._sram, event.address),
            DmaCommand(weights, self._sram, event.address + records.nbytes),
        ]

    def _run(self, launch: Launch) -> KernelCommand | GatherCommand:
        task, encoding, streams = self._draft.tasks[launch.task], self.encodings[launch.task], None
        if encoding.records:
            records, weights = self._constants.add_weights(encoding)
            places = [(Region.CONSTANTS, records.address), (Region.CONSTANTS, weights.address)]
            if (copy := launch.copy) and task.residency is WeightResidency.KEPT:
                places[1] = self._sram, copy.address
            elif copy:
                places[0] = self._sram, copy.address
                if task.residency is not WeightResidency.RECORDS:
                    places[1] = self._sram, copy.address + records.nbytes
            assert not copy or self.encodings[copy.users[0]].weights == encoding.weights
            streams = encoding.streams(*places)
            if isinstance(task.operation, ComputedConvolution):
                streams = self._with_written_weights(streams, task.operation)
        reads = tuple(map(self._with_constant_placed, task.reads))
        if isinstance(task.operation, RowGather):
            return GatherCommand(task.operation, task.ofm, *reads)
        return KernelCommand(
            task.operation,
            task.kernel,
            launch.block,
            task.ofm,
            reads,
            task.padding,
            streams,
            launch.table_offset,
        )

    def _with_written_weights(
        self, streams: WeightStreams, operation: ComputedConvolution
    ) -> WeightStreams:
        places = list(map(self._draft.memory_plan.locate, operation.streams))
        weights = [WeightRange(place.base, place.view.shape[2]) for place in places]
        idle_cores = [WeightRange(places[0].base, 0)] * (len(streams.records) - len(places))
        return streams._replace(
            weights=(*weights, *idle_cores), weight_region=places[0].region, are_computed=True
        )

    def _with_constant_placed(self, place: PlacedView) -> PlacedView:
        data = place.view.buffer.data
        if data is None:
            return place
        return place._replace(base=place.base + self._constants.add_array(data).address)

    def _by_kernel(self, allocations: Iterable[Allocation]) -> tuple[Allocation, ...]:
        """From counting tasks to counting kernel operations, which gathers are not."""
        are_kernels = (not isinstance(task.operation, RowGather) for task in self._draft.tasks)
        numbers = [max(count - 1, 0) for count in accumulate(are_kernels)] or [0]
        return tuple(
            each._replace(first=numbers[each.first], last=numbers[each.last])
            for each in allocations
        )

    def _weights(self) -> Iterator[Allocation]:
        for event in self.staging.events:
            if isinstance(event, WeightBuffer):
                name = ", ".join(self._draft.tasks[event.users[0]].operation.sources)
                place = (event.address, event.nbytes, event.first, event.users[-1])
                yield Allocation(name, "weights", self._sram, *place)

    def _feature_maps(self) -> Iterator[Allocation]:
        memory_plan, moments = self._draft.memory_plan, [task.moment for task in self._draft.tasks]
        for region, packing in memory_plan.packings.items():
            for storage, address in packing.addresses.items():
                first = bisect_left(moments, storage.start)
                last = max(bisect_left(moments, storage.stop) - 1, 0)
                head, tail = storage.buffers[0], storage.buffers[-1]
                place = (region, address, storage.top, min(first, last), last)
                if head in memory_plan.graph.inputs or head in memory_plan.graph.streamed:
                    yield Allocation(head.name, "input", *place)
                elif tail in memory_plan.graph.outputs:
                    yield Allocation(tail.name, "output", *place)
                elif storage.nbytes < memory_plan.graph.sizes[head]:
                    yield Allocation(head.name, "rolling buffer", *place)
                else:
                    yield Allocation(head.name, "feature map", *place)
