"""Boards by name: each one's NPU, memories and SRAM limit, from `boards.ini`."""

import configparser
from collections.abc import Sequence
from pathlib import Path

from tosa_lower.base.files import PathLike
from tosa_lower.base.frozen import frozen
from tosa_lower.errors import require_option
from tosa_lower.ethosu.hw.system import REFERENCE_SYSTEMS, Target, load_target

_PRESETS = Path(__file__).with_suffix(".ini")
RUNTIME_BYTES = 16 * 1024
"""Of a board's arena, left for the runtime: TFLite Micro keeps its own records there too."""


@frozen(kw_only=True)
class Board:
    name: str
    title: str
    npu: str
    system_config: str
    memory_mode: str
    sram: int | None
    """The most that a program may take. None where the memory mode sets the limit."""
    npu_source: str
    memory_source: str
    arena_source: str

    def target(
        self,
        npu: str | None = None,
        config: Sequence[PathLike] = (),
        system_config: str | None = None,
        memory_mode: str | None = None,
    ) -> Target:
        """What is given replaces the board's own."""
        return load_target(
            npu or self.npu,
            (REFERENCE_SYSTEMS, _PRESETS, *config),
            system_config or self.system_config,
            memory_mode or self.memory_mode,
        )


def boards() -> dict[str, Board]:
    ini = configparser.ConfigParser()
    ini.read(_PRESETS, encoding="utf-8")
    found = {}
    for title in ini.sections():
        group, _, name = title.partition(".")
        if group == "Board":
            facts = dict(ini[title])
            sram = int(facts.pop("arena")) - RUNTIME_BYTES if "arena" in facts else None
            found[name] = Board(name=name, sram=sram, **facts)
    return found


def load_board(name: str) -> Board:
    known = boards()
    require_option("board", name.lower(), known)
    return known[name.lower()]
