"""Integer TOSA to NPU operations: fuses what stays exact, decomposes the rest, or refuses."""

from tosa_lower.ethosu.legalize.lowering import legalize
from tosa_lower.ethosu.legalize.rules import RULES, SUPPORT

__all__ = ["RULES", "SUPPORT", "legalize"]
