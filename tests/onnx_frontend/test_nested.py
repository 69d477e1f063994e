"""Control flow, functions and sequences."""

import numpy as np
import pytest

import tosa_lower
from support import onnx_nested as models
from support.onnx_models import check, operators
from support.onnx_nested import FUNCTION, NESTED, parse
from tosa_lower.errors import Refused
from tosa_lower.frontends.onnx import limits


@pytest.mark.parametrize("name", NESTED)
def test_against_onnxruntime(name):
    model, inputs = NESTED[name]
    check(
        model,
        {info.name: np.asarray(x) for info, x in zip(model.graph.input, inputs, strict=True)},
        steps=int(name == "then"),
    )


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        (models.IF, {"COND_IF"}),
        (models.WHILE, {"COND_IF", "WHILE_LOOP"}),
        (models.LONG, {"WHILE_LOOP"}),
        (models.STATIC_IF, set()),
        (models.COLLECTING, set()),
    ],
)
def test_only_what_has_to_be_is_decided_at_run_time(model, wanted):
    assert {"COND_IF", "WHILE_LOOP"} & set(operators(tosa_lower.lower(model))) == wanted


def test_a_function_keeps_the_name_of_its_caller():
    block = tosa_lower.lower(models.FUNCTIONS).block
    assert {name for each in block.operators for name in each.sources} == {"first", "second"}


def problems(text):
    with pytest.raises(Refused) as refusal:
        tosa_lower.lower(parse(text))
    return refusal.value.problems


def test_a_refusal_inside_a_function_names_the_caller_and_the_operator():
    (problem,) = problems(f"""
        g (float[2] x) => (float[2] y) {{ [mine] z = own.F(x) y = Relu(z) }}
        {FUNCTION} F (a) => (c) {{ b = RandomUniformLike(a) c = Neg(b) }}""")
    assert (problem.sources, problem.subject) == (("mine",), "RandomUniformLike")


def test_refusals_in_both_branches_are_listed():
    found = problems("""
        g (float[2] x, bool c) => (float[2] y) { y = If(c) <
            then_branch = a () => (float[2] p) { p = RandomUniformLike(x) },
            else_branch = b () => (float[2] q) { q = RandomNormalLike(x) } > }""")
    assert {problem.sources for problem in found} == {("p",), ("q",)}


def test_branches_of_different_shapes_are_refused():
    (problem,) = problems("""
        g (float[2] x, bool c) => (float[N] y) { y = If(c) <
            then_branch = a () => (float[2] p) { p = Neg(x) },
            else_branch = b () => (float[4] q) { q = Concat<axis = 0>(x, x) } > }""")
    assert "the same shapes" in problem.rule


def test_recursion_is_refused():
    (problem,) = problems(f"""
        g (float[2] x) => (float[2] y) {{ y = own.F(x) }}
        {FUNCTION} F (a) => (d) {{ b = own.F(a) c = own.F(a) d = Add(b, c) }}""")
    assert problem.rule == limits.DEPTH.text


def test_functions_that_double_at_each_level_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_EXPANSION", 2000)
    levels = "".join(
        f"{FUNCTION} F{n} (a) => (c) {{ b = own.F{n + 1}(a) c = own.F{n + 1}(b) }}"
        for n in range(30)
    )
    (problem,) = problems(f"""
        g (float[2] x) => (float[2] y) {{ y = own.F0(x) }}
        {levels} {FUNCTION} F30 (a) => (b) {{ b = Neg(a) }}""")
    assert problem.rule == limits.EXPANSION.text
