"""Each operator against onnxruntime."""

import numpy as np
import pytest

import tosa_lower
from support.onnx_models import Net, is_integer, operators, run_lowered, run_onnxruntime
from support.onnx_table import CASES
from tosa_lower.frontends.onnx.operators import supported_operators

FUNCTIONS = {
    **{
        name: {}
        for name in ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan")
    },
    **{name: {} for name in ("Gelu", "HardSwish", "Mish", "Selu", "Sign", "Softplus", "Softsign")},
    **{name: {"alpha": 0.7} for name in ("Celu", "Elu", "LeakyRelu", "Swish", "ThresholdedRelu")},
    "Shrink": {"bias": 0.3, "lambd": 1.1},
}


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_operator(case):
    net, outputs = case.build()
    net.check(*outputs)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_right_from_tiny_to_huge_inputs(name):
    sizes = np.concatenate([np.geomspace(1e-6, 1e30, 300), np.linspace(0, 1, 99), [1.00001, 89]])
    net = Net(24)
    model = net.model(net.op(name, net.input(np.float32([sizes, -sizes])), **FUNCTIONS[name]))
    (got,), (wanted,) = (
        run_lowered(tosa_lower.lower(model), net.feeds.values()),
        run_onnxruntime(model, net.feeds),
    )
    np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=1e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_quantised_function_is_one_table(name):
    net = Net(24)
    zero = -128 if name == "Acosh" else 0
    scale = 1 / 129 if name in ("Acos", "Asin", "Atanh") else 0.04
    x = net.quantized_input(np.arange(-100, 128).astype(np.int8), scale, zero)
    lowered = net.check(net.q(net.op(name, x, **FUNCTIONS[name]), 0.03, -5), steps=1)
    assert operators(lowered) == ["TABLE"]


@pytest.mark.parametrize("rounding", ["Floor", "Ceil", "Cast"])
@pytest.mark.parametrize("constant", [False, True])
def test_a_whole_quotient_stays_whole(rounding, constant):
    net, divisors = Net(), np.arange(1, 200, dtype=np.float32)
    x = net.input(np.arange(-20, 20, dtype=np.float32)[:, None] * divisors)
    quotient = net.op("Div", x, divisors if constant else net.input(divisors))
    net.check(net.op(rounding, quotient, **({"to": 6} if rounding == "Cast" else {})))


@pytest.mark.parametrize("case", [case for case in CASES if case.op.endswith("Integer")], ids=repr)
def test_integer_products_use_no_floats(case):
    net, outputs = case.build()
    assert is_integer(tosa_lower.lower(net.model(*outputs)))


def test_the_list_of_operators_has_one_line_for_each():
    listed = supported_operators()
    assert listed[""]["LSTM"] == "Unrolled over time."
    assert all(case.op in listed[case.domain] for case in CASES)
    assert not any("\n" in line for lines in listed.values() for line in lines.values())
