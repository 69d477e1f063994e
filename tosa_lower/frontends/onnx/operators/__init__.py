"""ONNX's operators. Each is a function of that name, whose keyword arguments are its attributes."""

from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from inspect import isfunction
from typing import Any

MODULES = {
    "": (
        "quantization",
        "convolution",
        "pointwise",
        "shapes",
        "pooling",
        "dense",
        "reductions",
        "normalization",
        "resize",
    ),
    "com.microsoft": ("microsoft",),
}
"""By domain. A module is imported only when the earlier ones lack the operator."""


def operators(domain: str) -> Iterator[tuple[str, Callable[..., Any]]]:
    for module in MODULES.get(domain, ()):
        for name, value in vars(import_module(f"{__name__}.{module}")).items():
            if name[0].isupper() and isfunction(value):
                yield name, value


@cache
def find_operator(domain: str, op_type: str) -> Callable[..., Any] | None:
    return next((function for name, function in operators(domain) if name == op_type), None)
