"""Variables in another tool's .tosa file."""

import numpy as np
import pytest

import tosa_lower
from support.stateful_models import accumulator
from support.vela import compile_model


@pytest.mark.parametrize("copies", [("VARIABLE_READ", "VARIABLE_WRITE"), ("IDENTITY", "IDENTITY")])
@pytest.mark.parametrize("initial", [None, np.int32([7, -100_000])])
def test_a_variable_is_state(initial, copies):
    compiled = tosa_lower.compile(accumulator(initial, *copies), "ethos-u55-128")
    assert [port.name for port in (*compiled.inputs, *compiled.outputs)] == ["x", "before", "after"]
    frames = np.int32([[1, 2], [30, 40], [-500, 600]])
    totals = np.cumsum([[0, 0] if initial is None else initial, *frames], axis=0)
    for result in (compiled, compiled.lowered):
        found = result.run_each([x] for x in frames)
        np.testing.assert_array_equal([each["before"] for each in found], totals[:-1])
        np.testing.assert_array_equal([each["after"] for each in found], totals[1:])


def test_velas_program_is_refused_if_its_state_needs_a_first_value():
    with pytest.raises(tosa_lower.Error, match="a first value"):
        compile_model(
            accumulator(np.int32([7, 0])), "ethos-u55-128", "Size", "--separate-persistent-region"
        )
