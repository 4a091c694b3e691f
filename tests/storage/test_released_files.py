"""A model file of any released format opens whole, and gives what it gave when it was written."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import morrow

MAKER = runpy.run_path(str(Path(__file__).with_name("make_fixtures.py")))
FILES = sorted(MAKER["FORMATS"].glob("*/*.morrow"))


@pytest.mark.filterwarnings("ignore::morrow.MorrowWarning")
@pytest.mark.parametrize("file", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_file_gives_what_it_gave(file):
    model = morrow.load(file)
    try:
        found = MAKER["described"](model, MAKER["newer_data"](file))
    except morrow.MorrowError as error:
        if "'chronos' extra" in str(error) or "Cannot get the weights" in str(error):
            pytest.skip(str(error))
        raise
    for part, columns in json.loads(file.with_suffix(".json").read_text()).items():
        for name, expected in columns.items():
            if expected and isinstance(expected[0], float):
                rounding = 5e-5 * np.nanmax(np.abs([*expected, 0]))  # of float32, through a network
                np.testing.assert_allclose(found[part][name], expected, rtol=0, atol=rounding, err_msg=part)
            else:
                np.testing.assert_equal(found[part][name], expected, err_msg=part)


def test_every_format_and_every_model_has_a_fixture():
    formats = sorted({int(file.parent.name) for file in FILES})
    assert formats == list(range(1, len(formats) + 1))
    names = {getattr(morrow.models, kind).name for kind in morrow.models.__all__ if kind != "Model"}
    assert names <= {file.stem for file in FILES}
