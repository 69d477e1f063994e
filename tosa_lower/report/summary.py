"""The few facts that every run reports: on the terminal, and as JSON."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tosa_lower.lowering import Lowered
from tosa_lower.ports import Port

if TYPE_CHECKING:
    from tosa_lower.compiling import Compiled

_NAMES_SHOWN = 8


def as_json(result: "Lowered | Compiled") -> bytes:
    lowered = result if isinstance(result, Lowered) else result.lowered
    facts: dict[str, Any] = {
        "inputs": [asdict(port) for port in result.inputs],
        "outputs": [asdict(port) for port in result.outputs],
        "operators": dict(sorted(Counter(each.op for each in lowered.block.walk()).items())),
        "float_nodes": lowered.float_nodes,
        "notes": lowered.notes,
    }
    if not isinstance(result, Lowered):
        facts["target"] = result.target.name
        facts |= {key: getattr(result, key) for key in ("sram_bytes", "flash_bytes", "cycles")}
        facts["arena_bytes"] = result.program.arena_bytes
    return f"{json.dumps(facts, indent=2)}\n".encode()


def as_text(result: "Lowered | Compiled", written: Sequence[Path]) -> str:
    lowered = result if isinstance(result, Lowered) else result.lowered
    rows = [("input", _port(port)) for port in result.inputs]
    rows += [("output", _port(port)) for port in result.outputs]
    if isinstance(result, Lowered):
        rows.append(("graph", f"TOSA 1.0, {len(lowered.block.operators):,} operators"))
    else:
        rows += _program_rows(result)
    if names := [f"'{name}'" for name in lowered.float_nodes]:
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        rows.append(
            ("float", f"no integer form within a step: {', '.join(names[:_NAMES_SHOWN])}{more}")
        )
    rows += [("note", note) for note in lowered.notes]
    rows.append(("wrote", ", ".join(map(str, written))))
    return "\n".join(f"{label:8}{text}" for label, text in rows)


def _program_rows(result: "Compiled") -> list[tuple[str, str]]:
    target, milliseconds = result.target, 1000 * result.cycles / result.target.clock_hz
    outside = f", and {result.program.arena_bytes:,} of {target.arena.name}" * target.dedicated_sram
    return [
        ("target", f"{target.name}, {target.system_config}, {target.memory_mode}"),
        ("SRAM", f"{result.sram_bytes:,} bytes{outside}"),
        ("flash", f"{result.flash_bytes:,} bytes"),
        (
            "cycles",
            f"{result.cycles:,} (an estimate: {milliseconds:.3g} ms at {target.clock_hz / 1e6:g} MHz)",
        ),
    ]


def _port(port: Port) -> str:
    text = f"{port.name}: {port.dtype}{list(port.shape)}"
    if port.scale is not None:
        text += f", scale {port.scale:.7g}, zero point {port.zero_point}"
    return text + (f", the model's axes {list(port.permutation)}" if port.permutation else "")
