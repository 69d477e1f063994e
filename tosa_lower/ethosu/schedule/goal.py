"""What a caller asks of the scheduler, and the answer when it cannot be done."""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal, NamedTuple

from tosa_lower.base.frozen import frozen
from tosa_lower.base.ports import Port
from tosa_lower.errors import Error

_NAMED_TENSORS = 8


@frozen()
class Goal:
    optimise: Literal["performance", "size"] = "performance"
    sram: int | None = None
    """A hard limit in bytes."""
    taken: tuple[tuple[str, int], ...] = ()
    """What lies in that SRAM beside the arena, such as state, each with its bytes."""
    streamed: str | None = None
    """The input that firmware supplies in bands of rows."""
    is_frugal: bool = False
    """Whether `performance` keeps to about the SRAM that Vela takes, where nothing sets a size."""
    kept: tuple[Port, ...] = ()
    """Tensors in the arena that must outlast the stream, be they its inputs or not."""
    addresses: Mapping[str, int] = field(default_factory=dict)
    """Of the ports and kept tensors that other segments have placed already."""

    @property
    def taken_bytes(self) -> int:
        return sum(nbytes for _, nbytes in self.taken)


class FrontierPoint(NamedTuple):
    sram_bytes: int
    cycles: int
    """As the scheduler estimates them."""


class DoesNotFit(Error):
    """No schedule was found within the SRAM limit."""

    def __init__(self, limit: int, least: int, live: list[tuple[str, int]]) -> None:
        super().__init__(limit, least, live)
        self.limit, self.least, self.live = limit, least, live

    def __str__(self) -> str:
        lines = [
            f"the model does not fit in {self.limit:,} bytes of SRAM: the least reached is "
            f"{self.least:,} (--sram {self.least}). Live at the peak:",
            *(f"  '{name}': {nbytes:,} bytes" for name, nbytes in self.live[:_NAMED_TENSORS]),
        ]
        if rest := self.live[_NAMED_TENSORS:]:
            lines.append(f"  {len(rest)} more: {sum(nbytes for _, nbytes in rest):,} bytes")
        return "\n".join(lines)
