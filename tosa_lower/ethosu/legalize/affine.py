"""Fits a weight, a bias and a scale to each channel of a nearly linear function of a byte."""

from dataclasses import replace

import numpy as np

from tosa_lower.ethosu.hw import limits
from tosa_lower.ethosu.legalize.stage import BYTES, INT32, Stage
from tosa_lower.ports import Array
from tosa_lower.rescale.scaling import scaling

_ATTEMPTS = 48
_FLAT = 2.0**-16
"""The scale of a channel whose result does not depend on its input."""


def fit(sums: Array, rescale: Stage) -> tuple[Array, Stage] | None:
    """Weights and a stage that give `rescale` of `sums`, [256, C], for every input.

    The bias moves the line in steps of 1/weight of its slope, so the weights whose steps come
    closest to the true line are tried first.
    """
    wanted = rescale.apply(sums)
    depth = wanted.shape[1]
    exact = (sums + rescale.bias) * np.ldexp(rescale.multiplier, -rescale.shift)
    slope, intercept = np.polyfit(BYTES, exact, 1)
    slope = np.where(np.ptp(exact, axis=0) > 0, slope, 0)
    sizes = np.arange(1, limits.WEIGHT + 1)[:, np.newaxis]
    units = np.where(slope != 0, np.abs(slope) / sizes, _FLAT)
    biases = np.rint(intercept / units).clip(*INT32)
    ranking = np.argsort(np.abs(biases * units - intercept), axis=0, kind="stable")
    chosen = np.zeros((4, depth), np.int64)
    left = np.arange(depth)
    for attempt in range(_ATTEMPTS):
        best = ranking[attempt, left]
        weights = (best + 1) * np.sign(slope[left]).astype(np.int64)
        # Rounding the scale the other way, too, settles results that lie on a tie.
        multiplier, shift = scaling(units[best, left])
        multiplier = np.clip(multiplier + (0, 1, -1)[attempt % 3], 0, INT32[1])
        chosen[:, left] = weights, biases[best, left], multiplier, shift
        trial = _stage(rescale, chosen[:, left])
        left = left[(trial.apply(np.outer(BYTES, weights)) != wanted[:, left]).any(axis=0)]
        if not left.size:
            return chosen[0].astype(np.int16), _stage(rescale, chosen)
    return None


def _stage(rescale: Stage, chosen: Array) -> Stage:
    return replace(rescale, bias=chosen[1], multiplier=chosen[2], shift=chosen[3], double=False)
