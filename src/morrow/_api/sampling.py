"""`sample`: whole futures, as a long table or a grid with a dimension for the path."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from morrow._api.arguments import file_of, tell, write
from morrow._api.delivery import Order, prepared
from morrow._core.forecast import Forecast
from morrow._core.messages import MorrowError
from morrow._core.options import ReadOptions, at_least
from morrow._engine import Prediction, predict
from morrow._io.layout import History, free_name
from morrow._io.merging import positions_in
from morrow._io.output import check_holds
from morrow._storage.model_file import ModelState
from morrow._tasks.paths import KNOTS, Dependence, at_knots, evenly_spread, values_at

MAX_VALUES = 100_000_000
_VALUES_AT_ONCE = 1 << 21


def sample_with(state: ModelState, history: History, order: Order, paths: int, seed: int) -> Any:
    at_least("paths", paths, 1)
    at_least("seed", seed, 0)
    fitted = positions_in(None if state.forecaster.general else state.history, history)
    history = replace(history, panel=state.forecaster.grouped(history.panel))
    history, request = prepared(history, order, state.forecaster.horizon, state.reading_with(ReadOptions()))
    tell(history.notes, progress=False)
    panel, steps = history.panel, request.reach(state.forecaster.horizon) - request.gap
    if (size := len(request.items or panel.lengths) * panel.channels * steps * paths) > MAX_VALUES:
        raise MorrowError(
            f"That is {size:,} values, and a sample holds at most {MAX_VALUES:,}. Ask for fewer paths or ids."
        )
    check_holds(file_of(order.output), history, rows=size)
    prediction = predict(state.forecaster, history, replace(request, levels=KNOTS))
    tell(prediction.notes, order.progress)
    values = np.concatenate(list(_drawn(state, prediction, fitted, request.gap, paths, seed)))
    if panel.rollup and request.items is None:
        values = panel.rollup.stacked(values.reshape(-1, panel.channels, steps, paths)).reshape(
            -1, steps, paths
        )
    result = _arranged(prediction, values)
    write([result], order.output)
    return history.layout.native(result)


def _drawn(
    state: ModelState, prediction: Prediction, fitted: np.ndarray, gap: int, paths: int, seed: int
) -> Iterator[np.ndarray]:
    """[series, steps, paths], for runs of the series. A hierarchy's aggregates are left out."""
    forecaster, rng, windows = state.forecaster, np.random.default_rng(seed), prediction.windows
    dependence, steps = Dependence.of(forecaster), prediction.forecast.mean.shape[1]
    common = dependence.over_steps(rng, dependence.loadings.shape[1], paths)
    count, size = (
        int((windows.series < len(fitted)).sum()),
        1 + _VALUES_AT_ONCE // (paths * forecaster.horizon),
    )
    for start in range(0, count, size):
        rows = slice(start, min(start + size, count))
        scores = dependence.scores(common, fitted[windows.series[rows]], rng)[..., gap : gap + steps]
        knots = at_knots(prediction.forecast[rows], forecaster, windows[rows])
        values = values_at(knots, evenly_spread(scores))
        yield forecaster.support.never_falling(values, windows[rows]) if forecaster.support else values


def _arranged(prediction: Prediction, values: np.ndarray) -> Any:
    """From [series, steps, paths]."""
    (_, steps, paths), history = values.shape, prediction.history
    schema = history.panel.schema
    if history.panel.grid:
        both = replace(prediction, forecast=Forecast(values[..., 0], values, tuple(range(paths)))).result()
        both = both.drop_vars([name for name in both.data_vars if name not in history.layout.template])  # type: ignore[attr-defined]
        return both.rename(quantile=free_name("path", both.variables))
    point = Forecast(values[..., 0], values[..., :0], ())
    frame = replace(prediction, forecast=point, imposed=None).result().drop(columns="mean")
    rows = np.arange(len(frame)).reshape(-1, 1, steps).repeat(paths, axis=1).ravel()
    path, value = (free_name(name, [schema.time, *schema.ids]) for name in ("path", "value"))
    numbers = np.tile(np.arange(paths).repeat(steps), len(values))
    return (
        frame.take(rows)
        .reset_index(drop=True)
        .assign(**{path: numbers, value: values.transpose(0, 2, 1).ravel()})
    )
