"""Reads a .tflite file into a layer graph that computes what LiteRT's reference kernels do."""

from tosa_lower.frontends.tflite.importer import import_model
from tosa_lower.frontends.tflite.operators import supported_operators

__all__ = ["import_model", "supported_operators"]
