import pytest
from fuzz import faults


@pytest.mark.parametrize("kind", ["binomial", "net", "positive", "sparse"])
def test_awkward_problems_are_certified(kind):
    wrong, counts = faults(kind, [*range(40), 341])
    assert wrong == {}
    assert counts["certified"] >= 35
