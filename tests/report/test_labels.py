import io
import warnings
from pathlib import Path

import matplotlib
import pytest

import morrow

QUICK = {"target": "sales", "model": "naive", "progress": False}


@pytest.mark.filterwarnings("ignore::morrow.MorrowWarning")
@pytest.mark.parametrize(
    ("total", "end"), [(7, "start"), ("D", "start"), ("MS", "start"), ("W", "end"), ("ME", "end")]
)
def test_totals_say_which_end_dates_them(total, end):
    figure = morrow.plot(morrow.fit(morrow.example(), 35, **QUICK), total=total)
    assert figure.get_suptitle().endswith(f"each dated by its {end}.")


def warnings_in_drawing(name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = morrow.plot(morrow.fit(morrow.example().replace("Harbour", name), 7, **QUICK))
        figure.savefig(io.BytesIO(), format="png")
    return figure, [warning.category for warning in caught]


def test_letters_that_the_usual_font_lacks_come_from_another(monkeypatch):
    other = Path(matplotlib.get_data_path(), "fonts/ttf/STIXGeneral.ttf")
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: [str(other)])
    figure, caught = warnings_in_drawing(name := "\N{HIRAGANA LETTER NO}")
    (title,) = figure.findobj(lambda artist: getattr(artist, "get_text", str)() == name)
    assert ("STIXGeneral" in title.get_fontfamily(), caught) == (True, [])


def test_letters_that_no_font_has_get_one_warning(monkeypatch):
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", list)
    assert warnings_in_drawing("東京")[1] == [morrow.MorrowWarning]
