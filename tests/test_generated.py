from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

from support.differential import check_graph


@settings(
    max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(st.randoms(use_true_random=False))
def test_every_stage_agrees_on_a_generated_graph(random):
    event(check_graph(random))
