"""Checks each stage against the one before: source model, TOSA graph, command stream."""

from tosa_lower.verify.checking import NothingToCheck, verify
from tosa_lower.verify.result import Divergence, LayerDifference, OutputDifference, Verification

__all__ = [
    "Divergence",
    "LayerDifference",
    "NothingToCheck",
    "OutputDifference",
    "Verification",
    "verify",
]
