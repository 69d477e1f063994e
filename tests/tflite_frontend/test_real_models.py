"""Converted networks equal LiteRT in every tensor, and on the simulator."""

import os
from pathlib import Path

import pytest

from support.tflite_models import check, with_inner_outputs

MODELS = ["ad", "kws", "strww", "resnet8", "vww", "mobilenetv3s", "mobilenetv2"]


@pytest.fixture(params=MODELS)
def model(request):
    if "TOSA_LOWER_SHARED" not in os.environ:
        pytest.skip("set TOSA_LOWER_SHARED to the folder that holds models/")
    folder = Path(os.environ["TOSA_LOWER_SHARED"], "models")
    return (folder / f"{request.param}.int8.tflite").read_bytes()


def test_every_tensor(model):
    assert not check(with_inner_outputs(model)).float_nodes


def test_on_the_npu(model):
    assert not check(model, npu=True).float_nodes
