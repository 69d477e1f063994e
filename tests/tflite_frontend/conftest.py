import zlib

import numpy as np
import pytest


@pytest.fixture
def rng(request):
    """Seeded by the test's name, so that each case has scales of its own."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def kind(rng):
    """Makes a type that covers roughly `reach` on each side of zero."""

    def make(dtype, reach=4.0):
        if dtype not in ("int8", "uint8", "int16"):
            return dtype
        limits = np.iinfo(dtype)
        scale = np.float32(2 * reach * 2 ** rng.uniform(-1.5, 1.5) / (limits.max - limits.min))
        zero_point = 0 if dtype == "int16" else int(rng.integers(-60, 60) + limits.min + 128)
        return dtype, float(scale), zero_point

    return make
