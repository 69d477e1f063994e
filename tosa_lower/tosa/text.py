"""A block as text, one operator a line."""

import itertools
import re
from collections.abc import Iterator

from tosa_lower.tosa.ir import Block, DType, Operator, Value

_INLINE_ELEMENTS = 8


def to_text(block: Block) -> str:
    """Small constants appear in place, and each line ends with the nodes that it came from."""
    return "\n".join(_Printer().lines("main", block))


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._taken: set[str] = set()
        self._numbers = itertools.count()

    def lines(self, title: str, block: Block) -> Iterator[str]:
        yield f"{title}({', '.join(map(self._declaration, block.inputs))}):"
        for operator in block.operators:
            yield f"  {self._operator(operator)}"
            for name, nested in operator.attributes.items():
                if isinstance(nested, Block):
                    yield from (f"    {line}" for line in self.lines(name, nested))
        yield f"  return {', '.join(map(self._operand, block.outputs))}"

    def _operator(self, operator: Operator) -> str:
        results = ", ".join(map(self._declaration, operator.outputs))
        arguments = [*map(self._operand, operator.inputs)]
        for name, value in operator.attributes.items():
            if not isinstance(value, Block):
                arguments.append(f"{name}={list(value) if isinstance(value, tuple) else value}")
        sources = ", ".join(map(_legible, operator.sources))
        comment = f"  # {sources}" if sources else ""
        return f"{results} = {operator.op}({', '.join(arguments)}){comment}"

    def _declaration(self, value: Value) -> str:
        return f"{self._name(value)}: {value}"

    def _operand(self, value: Value) -> str:
        if value.data is None:
            return self._name(value)
        if value.size > _INLINE_ELEMENTS and value.dtype is not DType.SHAPE:
            return f"{value}{{...}}"
        numbers = ", ".join(map(str, value.data.flat))
        return f"[{numbers}]" if value.dtype is DType.SHAPE else f"{value}{{{numbers}}}"

    def _name(self, value: Value) -> str:
        if value not in self._names:
            name = value.name
            while not name or name in self._taken:
                name = str(next(self._numbers))
            self._taken.add(name)
            self._names[value] = f"%{_legible(name)}"
        return self._names[value]


def _legible(name: str) -> str:
    """Quoted when it could be mistaken for syntax, break the line or steer a terminal."""
    return name if re.fullmatch(r"[\w./:;-]+", name) else repr(name)
