import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("quick", deadline=None, derandomize=True, database=None, max_examples=40)
settings.load_profile("quick")

DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture
def data_folder():
    """Real data with glmnet's answers. It has its own licences, so it is not in the project."""
    if not DATA.is_dir() and not os.environ.get("CI"):
        pytest.skip(f"{DATA} is absent")
    return DATA


@pytest.fixture
def real(data_folder):
    def read(name):
        stem = data_folder / name
        with np.load(f"{stem}.npz") as data, np.load(f"{stem}.glmnet.npz") as reference:
            return data["X"], data["y"], dict(reference)

    return read
