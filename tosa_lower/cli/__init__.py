"""The `tosa-lower` command."""

import gc
import sys
from collections.abc import Sequence
from importlib import import_module

from tosa_lower.errors import Error, UsageError

SUBCOMMANDS = {
    "run": "run a .tosa on the reference model, or an Ethos-U program on the simulator",
    "verify": "check the source against TOSA, and TOSA against the command stream",
    "inspect": "print a .tosa graph or a command stream",
    "ops": "list the supported operators and their constraints",
    "conformance": "write a TOSA conformance test",
}
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0, 1 for a refused model or a failed check, or 2 for a wrong call."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    command = words.pop(0) if words and words[0] in SUBCOMMANDS else "build"
    thresholds = gc.get_threshold()
    # Graphs have few cycles, and searching for them costs a tenth of the time.
    gc.set_threshold(1_000_000)
    try:
        return int(import_module(f"{__name__}.{command}").main(words))
    except Error as error:
        print(f"tosa-lower: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except MemoryError:
        print("tosa-lower: out of memory. Check the model's shapes", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("tosa-lower: interrupted; nothing was written", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        return 0
    finally:
        gc.set_threshold(*thresholds)
