"""Make the fixtures of a new format version from simulated data: python tests/storage/make_fixtures.py"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import morrow
from morrow._storage.archive import FORMAT
from morrow.models import ARX, Auto, Informer, LagNet, PatchTST, Transformer, UniST
from morrow.models._ensemble import Ensemble

HORIZON = 4
QUICK = {"steps": 10, "progress": False}
SMALL = {"width": 8, "layers": 1}


def blended(data, models, **options):
    fits = [morrow.fit(data, HORIZON, model=model, **QUICK, **options)._fitted for model in models]
    members = [fit.forecaster.ensemble.members[0] for fit in fits]
    ensemble = Ensemble(Auto(), members, [1 / len(members)] * len(members))
    return morrow.FittedModel(replace(fits[0], forecaster=replace(fits[0].forecaster, ensemble=ensemble)))


def shops():
    """Every role, with the known covariates of the horizon in trailing rows."""
    table = pd.concat([morrow.example("sales"), morrow.example("plan")]).query("date >= '2025-09-01'")
    table = table.assign(visits=table["sales"] * 3, kind=table["store"].str[0])
    options = {"target": "sales", "known": "promo", "past": "visits", "static": "kind", "holidays": "DE"}
    models = [
        LagNet(width=8),
        LagNet(width=8, bend=0.9),
        "linear",
        "arx",
        "gp",
        "theta",
        "naive",
        "seasonal-naive",
    ]
    return blended(table, models, quantiles=[0.05, 0.5, 0.95], **options)


def hourly():
    """A wide table in a zone, long enough for weights by the time of day."""
    times = pd.date_range("2024-01-01", periods=24 * 130, freq="h", tz="Europe/Berlin")
    noise = np.random.default_rng(0).normal(0, 0.1, (len(times), 2))
    table = pd.DataFrame(np.sin(times.hour.to_numpy()[:, None] / 4) + noise, times, ["a", "b"]).astype("f4")
    papers = [PatchTST(preset=preset, **SMALL) for preset in ("morrow", "authors", "tslib", "tfb")]
    return blended(table, [ARX(), *papers, Informer(width=8), Transformer(**SMALL)], context=32)


def city():
    small = {"size": "tiny", "memory": 2, "scales": 1, "cell_width": 8}
    return blended(morrow.example("city")[["trips"]].isel(time=slice(200), lat=slice(3)), [UniST(**small)])


if __name__ == "__main__":
    folder = Path(__file__).parent / "formats" / str(FORMAT)
    folder.mkdir(parents=True)  # a released format's fixtures are never made again
    for make in (shops, hourly, city):
        make().save(path := folder / f"{make.__name__}.morrow")
        result = morrow.load(path).forecast()
        values = result.select_dtypes("float") if isinstance(result, pd.DataFrame) else result.to_dataarray()
        np.save(path.with_suffix(".npy"), values)
