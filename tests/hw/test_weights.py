import numpy as np
import pytest
from ethosu import mlw_codec
from ethosu.vela import api

from tosa_lower.ethosu.hw import weights
from tosa_lower.ethosu.hw.accelerators import ACCELERATORS
from tosa_lower.ethosu.hw.registers import StreamError


@pytest.mark.parametrize("accelerator", ACCELERATORS, ids=lambda each: each.name)
def test_order_is_that_of_arms_encoder(accelerator):
    random = np.random.default_rng(0)
    for traversal in ["depth first", "part kernel", "depthwise"] * 10:
        outputs, inputs = random.integers(2, 70, 2)
        depthwise = traversal == "depthwise"
        kernel = random.integers(
            -255, 256, (outputs, *random.integers(1, 11, 2), 1 if depthwise else inputs)
        )
        bricks, itemsize, *dilation = random.integers(1, 3, 4).tolist()
        order = weights.Order(
            16 * bricks, itemsize, depthwise, traversal == "part kernel", tuple(dilation)
        )
        for core, stream in enumerate(weights.encode(accelerator, kernel, order)):
            share = kernel[core :: accelerator.cores]
            decoded = np.array(mlw_codec.decode(bytearray(stream)))
            assert len(stream) % 16 == 0
            assert np.array_equal(weights.arrange(accelerator, share, order), decoded)
            assert np.array_equal(weights.restore(accelerator, decoded, share.shape, order), share)


def test_a_core_without_channels_has_empty_streams():
    one = np.ones(1, int)
    assert weights.encode(ACCELERATORS[-1], one.reshape(1, 1, 1, 1), weights.Order(16))[1] == b""
    assert weights.pack_records(ACCELERATORS[-1], one, one, one)[1] == b""


def test_records_are_velas():
    columns = np.array([[-(2**39), 5, 2**39 - 1], [2**32 - 1, 7, 0], [63, 0, 31]])
    records = [api.npu_encode_bias(np.int64(b), int(m), int(s)) for b, m, s in columns.T]
    even, odd = weights.pack_records(ACCELERATORS[-1], *columns)
    assert (even, odd) == (records[0] + records[2] + bytes(12), records[1] + bytes(6))
    assert np.array_equal(weights.unpack_records(even, 2), columns[:, ::2])


def test_values_out_of_range_are_errors():
    one = np.ones(1, int)
    with pytest.raises(StreamError, match="bias"):
        weights.pack_records(ACCELERATORS[0], one << 39, one, one)
    with pytest.raises(StreamError, match="weight"):
        weights.encode(ACCELERATORS[0], np.full((1, 1, 1, 1), -256), weights.Order(16))
