"""The header that Arm's driver expects before the commands."""

from collections.abc import Sequence

import numpy as np

from tosa_lower.ethosu.hw import accelerators, limits
from tosa_lower.ethosu.hw.accelerators import Accelerator
from tosa_lower.ethosu.hw.registers import StreamError

MAGIC = b"COP1"
_CONFIGURE, _COMMANDS, _NOTHING = 1, 2, 5
_CONFIGURE_WORD = 0x00100000 | _CONFIGURE
_ID_WORD = 0x10066001
_ARCHITECTURE = _ID_WORD >> 20
"""The major and minor version, 1.0, which the driver compares with the NPU's."""


def wrap(accelerator: Accelerator, words: Sequence[int]) -> bytes:
    count = len(words)
    _require_fits(count)
    start = _COMMANDS | count >> 16 << 8 | (count & 0xFFFF) << 16
    header = [_CONFIGURE_WORD, accelerator.config_word, _ID_WORD, *[_NOTHING] * 3, start]
    return MAGIC + np.array([*header, *words], "<u4").tobytes()


def unwrap(payload: bytes) -> tuple[Accelerator, list[int]]:
    """The NPU that a payload is for, and its command words."""
    if not payload.startswith(MAGIC) or len(payload) % 4:
        raise StreamError("the driver payload is not a whole number of words starting with COP1")
    words: list[int] = np.frombuffer(payload, "<u4").tolist()
    accelerator = None
    position = 1
    while position < len(words):
        word = words[position]
        position += 1
        if word & 0xFF == _CONFIGURE and position + 2 <= len(words):
            accelerator = _configured(*words[position : position + 2])
            position += 2
        elif word & 0xFF == _COMMANDS and accelerator is not None:
            count = (word >> 8 & 0xFF) << 16 | word >> 16
            _require_fits(count)
            if position * 4 % limits.ALIGNMENT:
                raise StreamError("the commands do not start on a 16-byte boundary")
            if count != len(words) - position:
                found = len(words) - position
                raise StreamError(f"the header promises {count} command words; {found} follow")
            return accelerator, words[position:]
        elif word & 0xFF != _NOTHING:
            raise StreamError(f"the driver payload has an unexpected action, {word:#010x}")
    raise StreamError("the driver payload holds no commands")


def _configured(config_word: int, id_word: int) -> Accelerator:
    accelerator = accelerators.by_config_word(config_word)
    if accelerator is None:
        raise StreamError(
            f"the stream is not for an Ethos-U55 or U65: its config word is {config_word:#010x}"
        )
    if id_word >> 20 != _ARCHITECTURE:
        raise StreamError(f"the stream is not for architecture 1.0: its ID word is {id_word:#010x}")
    return accelerator


def _require_fits(count: int) -> None:
    if count * 4 >= limits.STREAM_BYTES:
        raise StreamError(f"a command stream must be under 16 MiB; this one has {count * 4} bytes")
