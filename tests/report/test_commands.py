import sys

import pandas as pd
import pytest

from morrow._api import delivery
from morrow._cli import main


@pytest.fixture
def run(shops, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shops(("[red]a", "b\x1b[2J")).to_csv("sales.csv", index=False)

    def command(line, status=0):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        assert ended.value.code == status
        return capsys.readouterr()

    return command


def test_a_report_and_a_plot_leave_the_forecast_as_it_was(run, tmp_path, said, monkeypatch):
    monkeypatch.setattr(delivery, "_PIECE_ROWS", 7)
    line = "forecast sales.csv --horizon 7 --model naive"
    assert run(f"{line} --report report.html --plot p.png").out == run(line).out
    assert "over 5 past windows" in said()
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_a_saved_model_and_a_backtest(run, tmp_path, said):
    run("fit sales.csv --horizon 7 --model naive -o m.morrow")
    run("forecast sales.csv --from m.morrow --total 7 --report report.html -o out.csv")
    assert "Only the fit's validation scores" in said()
    assert len(pd.read_csv("out.csv")) == 2
    run("backtest sales.csv --horizon 7 --models naive,linear --report report.html --plot p.svg")
    assert "linear , the best of the 2 tested" in said()
    assert "<svg" in (tmp_path / "p.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize("flag", ["--report absent/r.html", "--plot p.bmp", "--report sales.csv"])
@pytest.mark.parametrize("verb", ["forecast", "backtest"])
def test_bad_destinations_cost_nothing(run, verb, flag, tmp_path):
    assert run(f"{verb} sales.csv --horizon 7 -o out.csv {flag}", status=2).err.startswith("Error: ")
    assert [path.name for path in tmp_path.iterdir()] == ["sales.csv"]


def test_only_a_terminal_gets_a_summary(run, monkeypatch):
    line = "sales.csv --horizon 7 --model naive"
    assert "█" not in run(f"forecast {line}").err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown = run(f"forecast {line}")
    assert "Forecast 2 series, 30 Apr 2024 to 6 May 2024." in shown.err
    assert "█" in shown.err and "█" not in shown.out
    assert "[red]a" in shown.err and "\x1b[2J" not in shown.err
    assert "worse than repeating last week" in run(f"backtest {line}").err
    assert run(f"forecast {line} --no-progress").err == ""
