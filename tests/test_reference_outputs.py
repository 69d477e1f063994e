import json
from pathlib import Path

import numpy as np
import pytest

import tosa_lower
from support.differential import validate
from support.onnx_models import assert_close, is_integer, run_lowered
from tosa_lower.converters import CONVERTERS

CORPUS = Path(__file__).parents[1] / "reference_outputs" / "corpus"
MANIFEST = json.loads((CORPUS / "manifest.json").read_text())
QUANTIZED = [
    name for name, facts in MANIFEST.items() if facts["kind"] in ("int8", "uint8", "int16")
]


def stored(name, role):
    with np.load(CORPUS / f"{name}.npz") as arrays:
        return [arrays[key] for key in arrays if key.startswith(role)]


@pytest.mark.parametrize("name", MANIFEST)
def test_tosa_gives_the_expected_outputs(name):
    lowered = tosa_lower.lower(CORPUS / f"{name}.onnx")
    validate(lowered.tosa)
    results = run_lowered(lowered, stored(name, "input"))
    for got, wanted in zip(results, stored(name, "expected"), strict=True):
        assert_close(got, wanted, steps=int(name in QUANTIZED and wanted.dtype != np.int64))
    assert is_integer(lowered) or name not in QUANTIZED


@pytest.mark.parametrize("name", QUANTIZED)
def test_the_npu_gives_them_too(name):
    compiled = tosa_lower.compile(CORPUS / f"{name}.onnx", "ethos-u55-128")
    results = compiled.run(stored(name, "input")).values()
    for got, wanted in zip(results, stored(name, "expected"), strict=True):
        assert_close(got, wanted, steps=int(wanted.dtype != np.int64))


def test_every_converter_has_a_case():
    used = set()

    def recording(converter):
        def convert(conversion, layer, *inputs):
            used.add(type(layer))
            return converter(conversion, layer, *inputs)

        return convert

    converters = {kind: recording(converter) for kind, converter in CONVERTERS.items()}
    for name in MANIFEST:
        tosa_lower.lower(CORPUS / f"{name}.onnx", converters=converters)
    assert used == set(CONVERTERS)


def test_the_corpus_is_small():
    assert sum(path.stat().st_size for path in CORPUS.iterdir()) < 2_000_000
