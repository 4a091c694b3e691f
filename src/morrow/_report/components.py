"""The report's section on why the forecast is what it is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from morrow._engine import Forecaster, PredictRequest, predict
from morrow._io.layout import History
from morrow._report import words
from morrow._report.charts import Chart, stack_chart
from morrow._report.stacks import Stack, StackView, explanation_view
from morrow._tasks.explain import LEVEL, explain

_MOST_FORECASTS = 5000  # series times covariates, since a wide table, a grid or a hierarchy is forecast whole
_MOST_ROWS = 30


@dataclass(frozen=True)
class Components:
    """
    Attributes:
        key: The label and the colour of each band.
        rows: Each component's name, and its mean over the horizon for each chart's series.
    """

    charts: list[Chart]
    key: list[tuple[str, str]]
    rows: list[tuple[str, list[str]]]


def components(
    forecaster: Forecaster, request: PredictRequest, history: History, series: Sequence[int]
) -> Components | None:
    """Of these `series` alone; None if that would take long. `history` holds the covariates ahead."""
    panel = history.panel
    items = np.unique(np.array(series) // panel.channels)
    forecast = (panel.items if panel.rollup else len(items)) * panel.channels
    if forecast * (1 + len(panel.schema.covariates)) > _MOST_FORECASTS:
        return None
    whole = replace(request, gap=0, horizon=request.reach(forecaster.horizon), items=tuple(items.tolist()))
    prediction = predict(forecaster, history, whole)
    rows = np.flatnonzero(np.isin(prediction.windows.series, series))
    stacks = explanation_view([explain(forecaster, prediction, rows=rows)]).stacks
    view = StackView([_after(stack, request.gap) for stack in stacks], len(stacks))
    key = [(words.printable(name), colour) for name, colour in view.colours().items()]
    charts = [stack_chart(view, stack) for stack in view.stacks]
    return Components(charts, key, _means(view.stacks)) if stacks else None


def _after(stack: Stack, gap: int) -> Stack:
    return Stack(stack.name, stack.times[gap:], {name: part[gap:] for name, part in stack.parts.items()})


def _means(stacks: Sequence[Stack]) -> list[tuple[str, list[str]]]:
    """The last row is the forecast's own. Of very many components, the smallest share one row."""
    names = list(dict.fromkeys(name for stack in stacks for name in stack.parts)) or [LEVEL]
    means = np.array([[np.mean(stack.parts.get(name, 0)) for stack in stacks] for name in names])
    kept = np.sort(np.argsort(-np.abs(means).sum(axis=1), kind="stable")[:_MOST_ROWS])
    rows = [(words.printable(names[k]), means[k]) for k in kept]
    if len(kept) < len(names):
        rows.append((f"{len(names) - len(kept)} more", means.sum(axis=0) - means[kept].sum(axis=0)))
    sizes = np.abs(means).max(axis=0) / 10  # a digit more, for the small ones
    return [
        (name, [words.number(value, size) for value, size in zip(row, sizes, strict=True)])
        for name, row in [*rows, ("The forecast", means.sum(axis=0))]
    ]
