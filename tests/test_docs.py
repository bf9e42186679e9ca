"""The examples in the README and the manual run as written."""

import re
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert found
    return found


@pytest.mark.parametrize("page", ["usage", "selection", "theory", "scaling", "plots", "../README"])
def test_examples(page):
    exec("\n".join(blocks(f"docs/{page}.md", "python")), {})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # jaxopt is no longer maintained.
def test_other_packages_give_the_same_models(in_r):
    names = {}
    exec("\n".join(blocks("docs/migrating.md", "python")), names)
    theirs = in_r(*blocks("docs/migrating.md", "r"), X=names["X"], y=names["y"])
    np.testing.assert_allclose(theirs, names["weighted"].coef, atol=1e-5)
