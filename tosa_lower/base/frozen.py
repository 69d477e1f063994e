"""Immutable dataclasses that are quick to define and to make."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(*, eq: bool = True, kw_only: bool = False) -> Callable[[type[_T]], type[_T]]:
    """For internal classes: mypy keeps them immutable, and nothing checks that at run time.

    `dataclass(frozen=True)` compiles six methods for each class, which took a sixth of the
    time of a small model's command. This compiles one.
    """

    def decorate(cls: Any) -> Any:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` derives one, slowly
        dataclass(cls, eq=False, repr=False, kw_only=kw_only)
        if "__repr__" not in vars(cls):
            cls.__repr__ = _repr
        if eq:
            key = attrgetter("__class__", *(each.name for each in fields(cls) if each.compare))
            cls.__eq__ = lambda self, other: type(other) is type(self) and key(self) == key(other)
            cls.__hash__ = lambda self: hash(key(self))
        return cls

    return decorate


def _repr(self: Any) -> str:
    values = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self))
    return f"{type(self).__qualname__}({', '.join(values)})"
