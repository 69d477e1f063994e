"""A damaged file is read or refused, never anything else."""

import io
import random
import zipfile
from contextlib import suppress

import numpy as np
import pytest

from tosa_lower import arrays
from tosa_lower.errors import FileError
from tosa_lower.export import npz, programs, tflite

MUTATIONS = 500


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 8))):
        at = rng.randrange(len(data) or 1)
        patch = rng.choice((rng.randbytes(1), rng.randbytes(4), b"\xff" * 4, bytes(4), b"9", b"-"))
        length = rng.choices((len(patch), 0, len(data)), (18, 1, 1))[0]
        data[at : at + length] = patch
    return bytes(data)


def with_a_mutated_member(data, rng):
    """The checksums are right, so the damage reaches the code behind the zip reader."""
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(stream, "w") as new:
        victim = rng.choice([*old.namelist(), *["tosa_lower.npy"] * 10])
        for name in old.namelist():
            new.writestr(name, mutated(old.read(name), rng) if name == victim else old.read(name))
    return stream.getvalue()


def count_read(read, data, mutate=mutated):
    rng, count = random.Random(0), 0
    for _ in range(MUTATIONS):
        with suppress(FileError):
            read(mutate(data, rng))
            count += 1
    return count


@pytest.mark.parametrize(
    ("write", "mutate"),
    [(tflite.to_bytes, mutated), (npz.to_bytes, mutated), (npz.to_bytes, with_a_mutated_member)],
    ids=["tflite", "npz", "npz member"],
)
def test_programs(program, write, mutate):
    def read(data):
        tflite.is_compiled(data)
        programs.from_bytes(data, "m")

    assert 0 < count_read(read, write(program), mutate) < MUTATIONS


@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_arrays(tmp_path, save):
    def read(data):
        (tmp_path / "m").write_bytes(data)
        loaded = arrays.load(tmp_path / "m")
        return dict(loaded) if isinstance(loaded, arrays.Archive) else loaded

    stream = io.BytesIO()
    save(stream, np.arange(24, dtype=np.int16).reshape(2, 3, 4))
    assert 0 < count_read(read, stream.getvalue()) < MUTATIONS
