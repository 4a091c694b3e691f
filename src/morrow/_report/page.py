"""The report, and the tables that a notebook shows. Templates escape all text."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from morrow._core.notes import Note
from morrow._io.layout import Source
from morrow._report import words
from morrow._report.charts import step_chart, trace_chart
from morrow._report.evidence import YARDSTICK, Evidence
from morrow._report.hindsight import hindsight, replayed_traces
from morrow._report.outlook import Outlook
from morrow._report.traces import Total, totals_name
from morrow.models._fitted import Fitted
from morrow.models._forecaster import Forecaster

_WORST_LISTED = 8
_WORST_DRAWN = 2
_MOST_NOTES = 100


def forecast_page(
    fitted: Fitted, source: Source, ahead: Outlook, total: Total, evidence: Evidence | str
) -> str:
    """`evidence` is a backtest, or a sentence on why there is none."""
    calendar = source.panel.calendar
    title = f"{_subject(source)}: the next {words.duration(calendar, fitted.horizon)}"
    if total is not None:
        title += f", in {totals_name(source, total)}"
    notes = [*fitted.source.notes, *source.notes]
    return _page(title, source, ahead, fitted.forecaster, evidence, notes)


def backtest_page(evidence: Evidence) -> str:
    replay, source = evidence.replay, evidence.replay.source
    ahead = words.duration(source.panel.calendar, replay.gap + replay.actual.shape[1])
    title = f"{_subject(source)}: a backtest, {ahead} ahead"
    return _page(title, source, None, replay.forecasters[evidence.model], evidence, source.notes)


def notebook_card(heading: str, table: pd.DataFrame, notes: Sequence[Note]) -> str:
    warnings = [note for note in notes if note.warning]
    return _templates().get_template("card.html").render(heading=heading, table=table, warnings=warnings)


def _page(
    title: str,
    source: Source,
    ahead: Outlook | None,
    forecaster: Forecaster,
    evidence: Evidence | str,
    notes: Sequence[Note],
) -> str:
    panel, tested = source.panel, isinstance(evidence, Evidence)
    behind = hindsight(evidence) if isinstance(evidence, Evidence) else None
    films = sum(len(view.maps) for view in (ahead, behind) if view)
    notes = sorted(dict.fromkeys(notes), key=lambda note: not note.warning)
    context = {
        "title": title,
        "panel": panel,
        "span": _span(source),
        "model": forecaster.ensemble.model.name,
        "ahead": ahead and _drawn(ahead, films),
        "behind": behind and _drawn(behind, films),
        "untested": None if tested else evidence,
        "standings": sorted(forecaster.standings, key=lambda row: np.inf if row.loss is None else row.loss),
        "importance": sorted(
            forecaster.importance.items(), key=lambda pair: np.inf if pair[1] is None else -pair[1]
        ),
        "notes": notes[:_MOST_NOTES],
        "more_notes": len(notes[_MOST_NOTES:]),
        "test": _tested(evidence, behind) if isinstance(evidence, Evidence) and behind else None,
    }
    return _templates().get_template("page.html").render(context)


def _drawn(view: Outlook, among: int) -> dict[str, Any]:
    films = []
    if view.maps:
        from morrow._report.films import film

        films = [film(maps, among) for maps in view.maps]
    fans = [fan for trace in view.traces for fan in trace.fans]
    ends = sorted(time for fan in fans for time in (fan.times[0], fan.times[-1]))
    return {
        "charts": [trace_chart(trace) for trace in view.traces],
        "films": films,
        "series": view.series,
        "remark": view.remark,
        "bands": list(fans[0].bands),
        "span": " to ".join(dict.fromkeys(words.moments([ends[0], ends[-1]]))),
    }


def _tested(evidence: Evidence, behind: Outlook) -> dict[str, Any]:
    replay, calendar = evidence.replay, evidence.replay.source.panel.calendar
    worst, shown = evidence.worst(_WORST_LISTED), {trace.name for trace in behind.traces}
    unseen = worst[:_WORST_DRAWN][~worst["name"][:_WORST_DRAWN].isin(shown)].index.to_numpy()
    return {
        "evidence": evidence,
        "own": evidence.scores.loc[evidence.model],
        "plain": evidence.scores.loc[YARDSTICK],
        "rivals": len(evidence.scores) - 1,
        "length": words.duration(calendar, replay.actual.shape[1] * evidence.block),
        "step": words.duration(calendar, evidence.block),
        "steps": step_chart(evidence) if replay.actual.shape[1] > 1 else None,
        "worst": worst,
        "worst_charts": [trace_chart(trace) for trace in replayed_traces(evidence, unseen)],
        "caveats": [note.text for note in replay.source.notes if note.option == "future"],
    }


def _subject(source: Source) -> str:
    targets = source.panel.schema.targets
    return words.printable(", ".join(targets)) if len(targets) <= 3 else f"{len(targets):,} variables"


def _span(source: Source) -> str:
    panel = source.panel
    last = source.layout.times(panel, np.array([panel.ends.argmax()]), np.array([panel.ends.max() - 1]))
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
