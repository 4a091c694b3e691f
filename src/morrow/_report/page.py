"""The report, and the tables that a notebook shows. Templates escape all text."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from morrow._core.messages import Note
from morrow._engine import Forecaster, PredictRequest
from morrow._evaluation.backtest import score_table
from morrow._io.layout import History
from morrow._report import words
from morrow._report.assessment import YARDSTICK, Assessment
from morrow._report.charts import step_chart, trace_chart
from morrow._report.components import Components, components
from morrow._report.traces import Total, totals_name
from morrow._report.views import View, backtest_view, hindcast_traces

_WORST_LISTED = 8
_WORST_DRAWN = 2
_MOST_NOTES = 100


def forecast_page(
    forecaster: Forecaster,
    history: History,
    request: PredictRequest,
    ahead: View,
    total: Total,
    assessment: Assessment | str,
    notes: Sequence[Note],
) -> str:
    """`assessment` is a backtest, or a sentence on why there is none."""
    calendar = history.panel.calendar
    length = words.duration(calendar, request.reach(forecaster.horizon) - request.gap)
    when = (
        f"{length}, after a gap of {words.duration(calendar, request.gap)}"
        if request.gap
        else f"the next {length}"
    )
    title = f"{_subject(history)}: {when}" + ("" if total is None else f", in {totals_name(history, total)}")
    why = components(forecaster, request, *ahead.source) if ahead.source else None
    return _page(title, history, ahead, forecaster, assessment, notes, why)


def backtest_page(assessment: Assessment) -> str:
    past, history = assessment.past, assessment.past.history
    ahead = words.duration(history.panel.calendar, past.gap + past.actual.shape[1])
    title = f"{_subject(history)}: a backtest, {ahead} ahead"
    return _page(title, history, None, past.forecasters[assessment.model], assessment, history.notes)


def score_page(assessment: Assessment) -> str:
    """For an earlier forecast, whose model is not at hand."""
    past, behind = assessment.past, backtest_view(assessment)
    table = score_table(past, "series")[: len(past.windows)]
    worst = table.set_axis(past.windows.series).sort_values("wape", ascending=False)[:_WORST_LISTED]
    context = {
        "title": f"{_subject(past.history)}: an earlier forecast, scored",
        "assessment": assessment,
        "behind": _drawn(behind, len(behind.maps)),
        "worst": worst.set_axis(assessment.names(worst.index.to_numpy())),
        "notes": sorted(past.history.notes, key=lambda note: not note.warning)[:_MOST_NOTES],
    }
    return _templates().get_template("score.html").render(context)


def notebook_card(heading: str, table: pd.DataFrame, notes: Sequence[Note]) -> str:
    warnings = [note for note in notes if note.warning]
    return _templates().get_template("card.html").render(heading=heading, table=table, warnings=warnings)


def _page(
    title: str,
    history: History,
    ahead: View | None,
    forecaster: Forecaster,
    assessment: Assessment | str,
    notes: Sequence[Note],
    why: Components | None = None,
) -> str:
    panel, tested = history.panel, isinstance(assessment, Assessment)
    behind = backtest_view(assessment) if isinstance(assessment, Assessment) else None
    maps = sum(len(view.maps) for view in (ahead, behind) if view)
    notes = sorted(dict.fromkeys(notes), key=lambda note: not note.warning)
    context = {
        "title": title,
        "panel": panel,
        "span": _span(history),
        "model": forecaster.ensemble.model.name,
        "ahead": ahead and _drawn(ahead, maps),
        "components": why,
        "behind": behind and _drawn(behind, maps),
        "untested": None if tested else assessment,
        "leaderboard": sorted(
            forecaster.leaderboard, key=lambda row: np.inf if row.loss is None else row.loss
        ),
        "importance": sorted(
            forecaster.importance.items(), key=lambda pair: np.inf if pair[1] is None else -pair[1]
        ),
        "notes": notes[:_MOST_NOTES],
        "more_notes": len(notes[_MOST_NOTES:]),
        "test": _tested(assessment, behind) if isinstance(assessment, Assessment) and behind else None,
    }
    return _templates().get_template("page.html").render(context)


def _drawn(view: View, among: int) -> dict[str, Any]:
    maps = []
    if view.maps:
        from morrow._report.maps import map_strips

        maps = [map_strips(one, among) for one in view.maps]
    fans = [fan for trace in view.traces for fan in trace.fans]
    ends = sorted(time for fan in fans for time in (fan.times[0], fan.times[-1]))
    return {
        "charts": [trace_chart(trace) for trace in view.traces],
        "maps": maps,
        "series": view.series,
        "remark": view.remark,
        "bands": list(fans[0].bands),
        "span": " to ".join(dict.fromkeys(words.moments([ends[0], ends[-1]]))),
    }


def _tested(assessment: Assessment, behind: View) -> dict[str, Any]:
    past, calendar = assessment.past, assessment.past.history.panel.calendar
    worst, shown = assessment.worst(_WORST_LISTED), {trace.name for trace in behind.traces}
    unseen = worst[:_WORST_DRAWN][~worst["name"][:_WORST_DRAWN].isin(shown)].index.to_numpy()
    return {
        "assessment": assessment,
        "own": assessment.scores.loc[assessment.model],
        "plain": assessment.scores.loc[YARDSTICK],
        "rivals": len(assessment.scores) - 1,
        "length": words.duration(calendar, past.actual.shape[1] * assessment.block),
        "step": words.duration(calendar, assessment.block),
        "steps": step_chart(assessment) if past.actual.shape[1] > 1 else None,
        "worst": worst,
        "worst_charts": [trace_chart(trace) for trace in hindcast_traces(assessment, unseen)],
        "caveats": [note.text for note in past.history.notes if note.option == "future"],
    }


def _subject(history: History) -> str:
    targets = history.panel.schema.targets
    return words.printable(", ".join(targets)) if len(targets) <= 3 else f"{len(targets):,} variables"


def _span(history: History) -> str:
    panel = history.panel
    last = history.layout.times(panel, np.array([panel.ends.argmax()]), np.array([panel.ends.max() - 1]))
    return f"{panel.calendar.describe()}, up to {words.moments(last)[0]}"


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("morrow._report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": words.number, "percent": words.percent, "counted": words.counted}
    return environment
