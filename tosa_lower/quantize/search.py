"""`--activations auto`: chooses the mixture of int8 and int16 that is best for its cycles."""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import accumulate, count
from typing import NamedTuple

import numpy as np

from tosa_lower.graph import Quantization
from tosa_lower.quantize.insertion import Scales
from tosa_lower.quantize.judge import Scores
from tosa_lower.quantize.options import ProgramCost
from tosa_lower.quantize.placement import ScaleGroup, StoredTensors

CONTENT = 0.04
"""An error that is not worth a cycle."""
WORTH_DOUBLING = 0.15
"""Removing this error is worth twice the cycles. The worth of another goes by its square."""
_ACCEPTABLE = 0.15
"""More error is not kept to save cycles, unless int16 has nearly as much."""
_FEW_CYCLES = 100_000
"""A program below this takes about as long as its driver, so its cycles count for less."""
_PRICES = (2.0, 0.5, 0.125, 0.03)
"""The mixtures that are tried value cycles at these multiples of their worth."""
_HARMLESS = 0.01**2
"""Groups that together add this little squared error are not told apart."""


class Mixture(NamedTuple):
    scales: Scales
    scores: Scores
    cost: ProgramCost | None = None

    @property
    def error(self) -> float:
        """The caller's own metric is brought to where 1 is just acceptable."""
        metric = self.scores.metric
        return self.scores.error if metric is None else metric * _ACCEPTABLE


def is_content(mixture: Mixture) -> bool:
    return mixture.error <= CONTENT


class MixtureSearch(NamedTuple):
    stored: StoredTensors
    measure: Callable[[Scales], Mixture]
    """On the judged samples, and on the backend."""
    probe: Callable[[Scales], float]
    """On a few samples, the squared error that these scales add to int16's."""
    probes_allowed: int

    def run(self, narrow: Mixture, wide: Mixture) -> tuple[Mixture, list[Mixture]]:
        """The best mixture, and all that were measured."""
        tried = [narrow, wide]
        if narrow.error - wide.error > CONTENT / 4:
            groups = [g for g, q in wide.scales.items() if q != narrow.scales[g]]
            harm = self._harm(groups, narrow.scales, wide.scales)
            # The probes say where the harm is; the judged samples, how much there is.
            gain = (narrow.error**2 - wide.error**2) / max(sum(harm.values()), 1e-30)
            gain = max(gain, 1) if narrow.error > 0.5 else gain  # their error saturates
            harm = {group: added * gain for group, added in harm.items()}
            shares = self._cycle_shares(groups, narrow, wide)
            ranked = sorted(groups, key=lambda group: harm[group] / shares[group])
            left = accumulate(harm[group] for group in ranked)
            candidates = [g for g, total in zip(ranked, left, strict=True) if total > CONTENT**2]
            for price in _PRICES:
                worth = price * WORTH_DOUBLING**2
                chosen = [g for g in candidates if harm[g] > shares[g] * worth]
                if self._cannot_pay(narrow, sum(shares[group] for group in chosen)):
                    break
                scales = _mixed(narrow.scales, wide.scales, chosen)
                if all(scales != each.scales for each in tried):
                    # The best of several noisy estimates of decisions would be a lucky one.
                    mixture = self.measure(scales)
                    tried.append(mixture._replace(scores=mixture.scores.without_allowance()))
                    if is_content(tried[-1]) or self._is_past_the_best(tried):
                        break
        return self._best(tried), tried

    def _cannot_pay(self, narrow: Mixture, added_cycles: float) -> bool:
        """Whether int8 is acceptable, and all its error is worth less than this share more."""
        return narrow.error <= _ACCEPTABLE and added_cycles > (narrow.error / WORTH_DOUBLING) ** 2

    def _is_past_the_best(self, tried: Sequence[Mixture]) -> bool:
        """Whether a mixture with more cycles than the last could not win, even at int16's error."""
        bound = tried[-1]._replace(scores=tried[1].scores)
        return self._best([*tried, bound]) is not bound or tried[-1].error <= 1.05 * tried[1].error

    def _best(self, tried: Sequence[Mixture]) -> Mixture:
        limit = max(_ACCEPTABLE, 1.1 * min(each.error for each in tried))
        narrow = tried[0]

        def rank(each: Mixture) -> tuple[bool, bool, float]:
            compiles = each.cost is not None or narrow.cost is None
            base = max(self._cycles(narrow, narrow), _FEW_CYCLES)
            spent = self._cycles(each, narrow) / base
            harm = (max(each.error, CONTENT) / WORTH_DOUBLING) ** 2
            return not compiles, each.error > limit, spent + harm

        return min(tried, key=rank)

    def _cycles(self, mixture: Mixture, narrow: Mixture) -> float:
        """Without a backend's estimate, the bytes of the activations stand in."""
        if mixture.cost and narrow.cost:
            return mixture.cost.cycles
        return sum(self._bytes(group, q) for group, q in mixture.scales.items())

    def _bytes(self, group: ScaleGroup, quantization: Quantization) -> int:
        elements = sum(x.size for x in group.members if x not in self.stored.selected)
        return elements * np.dtype(quantization.dtype).itemsize

    def _cycle_shares(
        self, groups: Collection[ScaleGroup], narrow: Mixture, wide: Mixture
    ) -> dict[ScaleGroup, float]:
        """What int16 adds for each group, as a share of the int8 program's cycles."""
        base = max(self._cycles(narrow, narrow), _FEW_CYCLES)
        if not (narrow.cost and wide.cost):
            return {group: self._bytes(group, narrow.scales[group]) / base for group in groups}
        touching: dict[str, set[ScaleGroup]] = {}
        for node in self.stored.graph.nodes:
            near = {
                self.stored.groups[x]
                for x in (*node.inputs, *node.outputs)
                if x in self.stored.groups
            }
            for source in node.sources:
                touching.setdefault(source, set()).update(near)
        added = Counter[ScaleGroup]()
        for source, near in touching.items():
            before, after = (c.cycles_by_source.get(source, 0) for c in (narrow.cost, wide.cost))
            for group in near:
                added[group] += round(max(after - before, 0) / len(near))
        return {group: (added[group] + 1) / base for group in groups}

    def _harm(
        self, groups: Sequence[ScaleGroup], narrow: Scales, wide: Scales
    ) -> dict[ScaleGroup, float]:
        """What each group adds in int8 while the rest are int16. The worst run is halved first."""
        order, harm = count(), dict[ScaleGroup, float]()
        pending = [(-np.inf, next(order), groups)]
        for _ in range(self.probes_allowed // 2):
            if not pending or -pending[0][0] <= _HARMLESS:
                break
            run = heapq.heappop(pending)[2]
            for half in filter(None, (run[: len(run) // 2], run[len(run) // 2 :])):
                added = self.probe(_mixed(wide, narrow, half))
                harm.update(dict.fromkeys(half, added / len(half)))
                if len(half) > 1:
                    heapq.heappush(pending, (-added, next(order), half))
        return harm


def _mixed(
    rest: Scales, other: Mapping[ScaleGroup, Quantization], chosen: Collection[ScaleGroup]
) -> Scales:
    return {**rest, **{group: other[group] for group in chosen}}
