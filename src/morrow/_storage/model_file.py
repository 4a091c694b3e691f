"""A fitted model as plain data, and back."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from morrow._core.calendar import Calendar
from morrow._core.errors import MorrowError
from morrow._core.forecast import quantile_levels
from morrow._core.notes import Note
from morrow._core.panel import Panel
from morrow._core.records import annotations, build
from morrow._core.schema import Schema
from morrow._core.windows import Windows
from morrow._io.options import ReadOptions
from morrow._io.source import Source, restore_layout
from morrow._scoring.streaming import batches
from morrow._storage.archive import damaged, read_archive, write_archive
from morrow.models._calibration import Calibration
from morrow.models._contest import Standing
from morrow.models._contract import Saved
from morrow.models._ensemble import Ensemble
from morrow.models._fitted import Fitted
from morrow.models._forecaster import Forecaster
from morrow.models._registry import check_restorable, registry, resolve, restore
from morrow.models._shape import Shape

_PANEL_ARRAYS = ("targets", "known", "past", "static", "offsets", "starts", "lengths", "negative_before")
_SPARE_VALUES = 250_000  # history beyond the context, for plots and for totals of a period already begun
_YEAR = 367 * 86_400
_MAX_MEMBERS = 64


@dataclass(frozen=True)
class _Member:
    model: str
    options: dict[str, Any]
    shape: Shape
    weight: float


@dataclass(frozen=True)
class _Manifest:
    model: str
    options: dict[str, Any]
    horizon: int
    levels: tuple[float, ...]
    general: bool
    members: tuple[_Member, ...]
    calibrated_levels: tuple[float, ...]
    volatility: float
    standings: tuple[Standing, ...]
    importance: dict[str, float | None]
    schema: Schema
    calendar: dict[str, Any]
    grid: tuple[int, int] | None
    layout: dict[str, Any]
    reading: dict[str, Any]
    notes: tuple[Note, ...]
    seasons: tuple[int, ...] | None = None  # since format 2


def save(fitted: Fitted, path: str | os.PathLike[str]) -> None:
    forecaster = fitted.forecaster
    ensemble, calibration = forecaster.ensemble, forecaster.calibration
    for predictor in (ensemble, *ensemble.members):
        check_restorable(predictor.model)
    panel = _newest_rows(fitted)
    layout, layout_arrays = fitted.source.layout.to_saved()
    saved = [member.save() for member in ensemble.members]
    manifest = _Manifest(
        model=ensemble.model.name,
        options=asdict(ensemble.model),
        horizon=fitted.horizon,
        levels=fitted.levels,
        general=fitted.general,
        members=tuple(
            _Member(member.model, dict(member.options), member.shape, weight)
            for member, weight in zip(saved, ensemble.weights, strict=True)
        ),
        calibrated_levels=calibration.levels,
        volatility=forecaster.volatility,
        standings=forecaster.standings,
        importance=forecaster.importance,
        schema=panel.schema,
        calendar=panel.calendar.to_json(),
        grid=panel.grid,
        layout=layout,
        reading=asdict(fitted.reading),
        notes=tuple(fitted.source.notes),
        seasons=panel.calendar.cycles,
    )
    groups = {
        "history": {name: getattr(panel, name) for name in _PANEL_ARRAYS},
        "layout": layout_arrays,
        "calibration": {"stretch": calibration.stretch, "covariance": calibration.covariance},
        **{f"member{k}": member.arrays for k, member in enumerate(saved)},
    }
    arrays = {f"{group}/{name}": array for group, named in groups.items() for name, array in named.items()}
    write_archive(path, asdict(manifest), arrays)


def load(path: str | os.PathLike[str]) -> Fitted:
    document, arrays = read_archive(path)
    if lacking := _lacking(document):
        raise MorrowError(f"{path} needs {lacking}, which this Morrow lacks. Upgrade Morrow to open it.")
    try:
        return _assemble(build(_Manifest, document), arrays)
    except (
        MorrowError,
        ArithmeticError,
        AssertionError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise damaged(path, error) from error


def _lacking(document: Mapping[str, Any]) -> str | None:
    """A model or an option that only a later release has. What is malformed is left for `build` to find."""
    kinds, members = registry(), document.get("members")
    for entry in [document, *(members if isinstance(members, list) else ())]:
        match entry:
            case {"model": str(name)} if name not in kinds:
                return f"the model {name!r}"
            case {"model": str(name), "options": dict(options)}:
                if unknown := options.keys() - annotations(kinds[name]).keys():
                    return f"{name}'s option {min(unknown)!r}"
    return None


def _assemble(manifest: _Manifest, arrays: Mapping[str, np.ndarray]) -> Fitted:
    def group(name: str) -> dict[str, Any]:
        return {key.partition("/")[2]: array for key, array in arrays.items() if key.startswith(f"{name}/")}

    calendar = replace(Calendar.from_json(manifest.calendar), cycles=manifest.seasons)
    panel = Panel(schema=manifest.schema, calendar=calendar, grid=manifest.grid, **group("history"))
    calibration = Calibration(quantile_levels(manifest.calibrated_levels), **group("calibration"))
    horizons = {len(calibration.covariance), *(member.shape.horizon for member in manifest.members)}
    if (
        len(horizons) > 1
        or not 1 <= manifest.horizon <= min(horizons)
        or len(manifest.members) > _MAX_MEMBERS
    ):
        raise ValueError("its sizes disagree")
    members = [
        restore(Saved(member.model, member.options, member.shape, group(f"member{k}")))
        for k, member in enumerate(manifest.members)
    ]
    ensemble = Ensemble(
        resolve(manifest.model, manifest.options), members, [m.weight for m in manifest.members]
    )
    return Fitted(
        Forecaster(ensemble, calibration, manifest.volatility, manifest.standings, manifest.importance),
        Source(panel, restore_layout(manifest.layout, group("layout")), list(manifest.notes)),
        ReadOptions(**manifest.reading),
        manifest.horizon,
        quantile_levels(manifest.levels),
        manifest.general,
    )


def _newest_rows(fitted: Fitted) -> Panel:
    """What a forecast reads: the context, or the whole of a series whose context is nearly empty."""
    panel, forecaster = fitted.source.panel, fitted.forecaster
    year = int(_YEAR / (panel.calendar.step_seconds or _YEAR)) + 1
    spare = min(year, _SPARE_VALUES // (panel.items * panel.channels))
    steps = np.full(panel.items, max(forecaster.context, spare))
    for windows in batches(forecaster, Windows.last(panel)):
        starved = windows.item[forecaster.starved(windows)]
        steps[starved] = panel.lengths[starved]
    return panel.tail(steps)
