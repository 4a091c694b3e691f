import os
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # there is a worker for each core already


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the checkout, which is not ours to redistribute."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the real data is not beside this checkout")
    return folder
