"""Holds a node's attributes to the signature of its operator function."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from inspect import Parameter, signature
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from tosa_lower.errors import Rule

ATTRIBUTE = Rule(
    "Attributes",
    "an attribute must be one that tosa-lower understands",
    "Export the model without it.",
)
VALUE = Rule(
    "Attributes", "an attribute must have a supported value", "Export the model with another."
)


def check_attributes(function: Callable[..., Any], attributes: Mapping[str, Any]) -> None:
    """A `bool` is an attribute that is 0 or 1; a `Literal` lists the supported values."""
    declared, forwards = _declared(function)
    if not forwards:
        require_understood(attributes, declared)
    for name, value in attributes.items():
        kind = declared.get(name, Parameter.empty)
        if not _fits(value, kind):
            choices = ", ".join(map(str, get_args(kind))) if get_origin(kind) is Literal else ""
            raise VALUE.broken(_stated(name, value) + (choices and f", not one of {choices}"))


def require_understood(attributes: Mapping[str, Any], understood: Mapping[str, object]) -> None:
    if strange := sorted(attributes.keys() - understood.keys(), key=str):
        raise ATTRIBUTE.broken(", ".join(_stated(name, attributes[name]) for name in strange))


def _stated(name: str, value: object) -> str:
    return f"{name}={' '.join(str(value).split())[:60]}"


@cache
def _declared(function: Callable[..., Any]) -> tuple[dict[str, Any], bool]:
    """The type of each attribute, and whether any others are passed on to another function."""
    parameters = signature(function).parameters.values()
    types = {p.name: p.annotation for p in parameters if p.kind is Parameter.KEYWORD_ONLY}
    return types, any(p.kind is Parameter.VAR_KEYWORD for p in parameters)


def _fits(value: object, kind: Any) -> bool:
    if kind is bool:
        return isinstance(value, int) and value in (0, 1)
    if kind is float:
        return isinstance(value, int | float)
    origin = get_origin(kind)
    if origin is None:
        return (
            kind in (Parameter.empty, Any) or not isinstance(kind, type) or isinstance(value, kind)
        )
    if origin is Literal:
        return value in get_args(kind)
    if origin in (Union, UnionType):
        return any(_fits(value, option) for option in get_args(kind))
    if origin is Sequence:
        (element,) = get_args(kind)
        return isinstance(value, Sequence) and all(_fits(item, element) for item in value)
    return True
