"""The `tosa-lower` command: `build` is the default, and each subcommand has a module."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from tosa_lower.base import files
from tosa_lower.cli import process
from tosa_lower.errors import Error, UsageError

SUBCOMMANDS = {
    "run": "run a .tosa on the reference model, or an Ethos-U program on the simulator",
    "verify": "check the source against TOSA, and TOSA against the command stream",
    "inspect": "print a model at any stage, a .tosa graph or a command stream",
    "ops": "list the supported operators and their constraints",
    "conformance": "write a TOSA conformance test",
    "vela": "compile with Vela's command line, to Vela's output files",
    "boards": "list the presets for --board",
    "boardtest": "write C that checks, on a board, what the backend assumes of the NPU",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0, 1 for a refused model or a failed check, or 2 for a wrong call."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    command = words.pop(0) if words and words[0] in SUBCOMMANDS else "build"
    thresholds = gc.get_threshold()
    # Graphs have few cycles, and searching for them costs a tenth of the time.
    gc.set_threshold(1_000_000)
    if arguments is None:  # the process ends with the command, so nothing needs collecting then
        atexit.register(gc.freeze)
        # numpy's idle threads would otherwise spin for the first tenth of a second.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    try:
        with process.unwinding_on_signals(), process.held_output(), files.recording_inputs():
            return int(import_module(f"{__name__}.{command}").main(words))
    except Error as error:
        process.complain(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        process.complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    except MemoryError:
        process.complain("out of memory. Check the model's shapes")
        return 1
    except KeyboardInterrupt as stop:
        process.complain("interrupted")
        return 128 + (stop.number if isinstance(stop, process.Signalled) else signal.SIGINT)
    finally:
        if arguments is not None:  # the old thresholds start a collection at once
            gc.set_threshold(*thresholds)
