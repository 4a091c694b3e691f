"""The object that `fit` and `load` return."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from morrow._api import forecasting
from morrow._api.destinations import check_destinations
from morrow._api.imputing import impute_with
from morrow._api.options import RunOptions, split, takes
from morrow._api.reporting import report_forecast
from morrow._core.errors import MorrowError
from morrow._core.files import files_of
from morrow._io.options import ReadOptions
from morrow._storage import model_file
from morrow._training.run import World
from morrow.models._fitted import Fitted


class FittedModel:
    """A fitted model, with the newest history of each series. Get one from `fit`, `pretrain` or `load`."""

    def __init__(self, fitted: Fitted, inputs: Sequence[Path] = (), file: Path | None = None) -> None:
        self._fitted = fitted
        self._inputs = inputs  # the files that it was made from, which nothing that it writes may replace
        self._file = file  # the one that it was loaded from, which only `save` may replace

    @property
    def horizon(self) -> int:
        """How many steps it forecasts."""
        return self._fitted.horizon

    @property
    def quantiles(self) -> tuple[float, ...]:
        """The levels that it forecasts."""
        return self._fitted.levels

    @property
    def notes(self) -> list[str]:
        """What was decided, and warned of, in reading and fitting."""
        return [str(note) for note in self._fitted.source.notes]

    @property
    def leaderboard(self) -> pd.DataFrame:
        """Each candidate's `score` (scaled quantile loss on validation windows) and `weight`, best first."""
        table = pd.DataFrame([asdict(row) for row in self._fitted.forecaster.standings])
        table = table.rename(columns={"loss": "score"}).astype({"score": float})
        return table.sort_values("score", kind="stable", ignore_index=True)

    @takes(ReadOptions)
    def forecast(
        self,
        data: Any = None,
        *,
        future: Any = None,
        total: int | str | None = None,
        level: float | Sequence[float] | None = None,
        report: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> Any:
        """Forecast past the end of the fitted data, or of `data`, without training again.

        Args:
            data: Other history with the same columns. It may hold ids that the fit never saw.
            future: The known covariates of the horizon: a path or a frame.
            total: Forecast sums over blocks of this many steps, or over calendar periods such as "MS".
            level: Give Nixtla-style columns for these percentages (`morrow`, `morrow-lo-80`, `morrow-hi-80`)
                in place of the mean and the quantiles.
            report: An HTML file to write. It scores the model on whatever in `data` is newer than the fit.
            options: How to read `data`, as for `read`.

        Returns:
            For a table, a long frame of the caller's kind: the ids, the time, `variable`, `mean`, and a
            column for each quantile. For a grid, a Dataset with a `quantile` dimension and `<name>_mean`.
        """
        check_destinations([data, future, *files_behind(self)], report=report)
        source = forecasting.history(self._fitted, data, *split(options, ReadOptions))
        source = forecasting.ready(self._fitted, source, future)
        result = forecasting.gathered(
            forecasting.pieces(self._fitted, source, forecasting.Request(total, level))
        )
        if report is not None:
            from morrow._api.retesting import replayed  # it needs `fit`, which needs this class

            report_forecast(
                report, self._fitted, source, result, total, replayed(self._fitted, source, total)
            )
        return source.layout.native(result)

    @takes(ReadOptions, RunOptions)
    def impute(self, data: Any = None, **options: Any) -> Any:
        """As `morrow.impute`, for the model's own history, or for `data` read with its roles and calendar."""
        return impute_with(self._fitted, data, options)

    def importance(self) -> pd.DataFrame:
        """For each `covariate`, the share by which the validation loss rises without it: 0.05 is 5 %."""
        schema, rises = self._fitted.source.panel.schema, self._fitted.forecaster.importance
        rows = [
            (name, role, rises.get(name))
            for role in ("known", "past", "static")
            for name in getattr(schema, role)
        ]
        table = pd.DataFrame(rows, columns=["covariate", "role", "importance"]).astype({"importance": float})
        return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that holds all a forecast needs. Under `torchrun`, only the first process writes."""
        if World.launched().rank == 0:
            check_destinations(self._inputs, output=path)
            model_file.save(self._fitted, path)

    def __repr__(self) -> str:
        return f"{self._heading()}\n{self.leaderboard.to_string(index=False, float_format='{:.3f}'.format)}"

    def _repr_html_(self) -> str:
        from morrow._report.page import notebook_card

        return notebook_card(self._heading(), self.leaderboard, self._fitted.source.notes)

    def _heading(self) -> str:
        panel = self._fitted.source.panel
        series = panel.items * panel.channels
        return f"{self._fitted.name}: {self.horizon} steps of {panel.calendar.freq}, {series} series"


def load(path: str | os.PathLike[str]) -> FittedModel:
    """Open a model file. It holds only JSON and arrays, so opening one cannot run code."""
    return FittedModel(model_file.load(path), file=files_of(path)[0])


def files_behind(model: FittedModel | str | os.PathLike[str]) -> list[Path]:
    """The model's own file, and those that it was made from."""
    return files_of(model._file, *model._inputs) if isinstance(model, FittedModel) else files_of(model)


def as_fitted(model: FittedModel | str | os.PathLike[str]) -> Fitted:
    if isinstance(model, FittedModel):
        return model._fitted
    if not isinstance(model, str | os.PathLike):
        raise MorrowError(f"Expected a fitted model or the path of a model file; got {type(model).__name__}.")
    return model_file.load(model)
