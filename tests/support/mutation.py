"""Damages the bytes of a file."""

import io
import zipfile

_WORDS = [n.to_bytes(4, "little") for n in (0, 1, 2, 2**16, 2**23, 2**31 - 1, 2**32 - 1)]


def mutated(data, rng):
    """Overwrites a byte or an aligned word; sometimes inserts one, or cuts the end off."""
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 4))):
        telling = bytes([rng.choice(b"\0\1\2\xff9-")])
        patch = rng.choice((rng.randbytes(1), telling, rng.choice(_WORDS)))
        at = rng.randrange(len(data) or 1) // len(patch) * len(patch)
        data[at : at + rng.choices((len(patch), 0, len(data)), (30, 1, 1))[0]] = patch
    return bytes(data)


def with_a_mutated_member(data, rng):
    """The checksums are right, so the damage reaches the code behind the zip reader."""
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(stream, "w") as new:
        victim = rng.choice([*old.namelist(), *["tosa_lower.npy"] * 10])
        for name in old.namelist():
            new.writestr(name, mutated(old.read(name), rng) if name == victim else old.read(name))
    return stream.getvalue()
