"""The flavor, against a real tracking store in SQLite."""

import io
import json
import os
import subprocess
import sys
import zipfile
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

import morrow
from morrow import MorrowError

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # before MLflow is first imported
mlflow = pytest.importorskip("mlflow")
flavor = import_module("morrow.adapters.mlflow")
scoring_server = import_module("mlflow.pyfunc.scoring_server")

pytestmark = pytest.mark.filterwarnings("ignore:.*An input example was not provided")

SALES, PLAN = morrow.example("sales").query("date >= '2025-09-01'"), morrow.example("plan")
ROLES = {"target": "sales", "known": "promo", "progress": False}


@pytest.fixture(scope="module")
def model():
    return morrow.fit(SALES, 7, model="arx", **ROLES)


@pytest.fixture(scope="module")
def backtest():
    return morrow.backtest(SALES, 7, model="naive", windows=2, target="sales", progress=False)


@pytest.fixture(scope="module")
def logged(model, backtest, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder / 'mlflow.db'}")
        yield flavor.log_model(model, backtest=backtest, params={"seed": 0}, registered_model_name="sales")


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    """`pyfunc` puts a model's code on the path, from where other tests' processes would import it."""
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_a_run_holds_the_options_and_the_scores(logged, model, backtest):
    run = mlflow.get_run(logged.run_id)
    assert run.info.status == "FINISHED"
    wanted = {"model": "arx", "horizon": "7", "known": "['promo']", "freq": "D", "seed": "0"}
    assert wanted.items() <= run.data.params.items()
    assert run.data.metrics["validation/arx/score"] == model.leaderboard["score"][0]
    assert run.data.metrics["backtest/naive/mase"] == backtest.scores.set_index("model")["mase"]["naive"]
    assert {metric.key for metric in mlflow.get_logged_model(logged.model_id).metrics} == set(
        run.data.metrics
    )


def test_pyfunc_and_the_flavor_give_the_librarys_numbers(logged, model):
    expected, loaded = model.forecast(future=PLAN), mlflow.pyfunc.load_model("models:/sales/1")
    pd.testing.assert_frame_equal(flavor.load_model(logged.model_uri).forecast(future=PLAN), expected)
    pd.testing.assert_frame_equal(loaded.predict(PLAN), expected)
    other = pd.concat([SALES.assign(sales=SALES["sales"] * 2), PLAN])
    asked = {"horizon": 3, "quantiles": [0.05, 0.95], "ids": ["Market"]}
    pd.testing.assert_frame_equal(loaded.predict(other, params=asked), model.forecast(other, **asked))
    with pytest.raises(MorrowError, match="no column 'sales'"):
        loaded.predict(other.rename(columns={"sales": "sold"}))
    with pytest.raises(MorrowError, match="not the name of a file"):
        loaded.predict("sales.csv")


def test_a_new_process_forecasts_with_the_models_own_copy_of_the_code(logged, model):
    script = (
        "import json, sys, mlflow, pandas\n"
        "model = mlflow.pyfunc.load_model(sys.argv[1])\n"
        "means = model.predict(pandas.read_csv(sys.stdin))['mean'].tolist()\n"
        "print(json.dumps([sys.modules['morrow'].__file__, means]))"
    )
    done = subprocess.run(
        [sys.executable, "-B", "-c", script, logged.model_uri],
        input=PLAN.to_csv(index=False), capture_output=True, text=True, check=True,
    )  # fmt: skip
    source, means = json.loads(done.stdout.splitlines()[-1])
    assert Path(source).parts[-3:] == ("code", "morrow", "__init__.py")
    assert means == model.forecast(future=PLAN)["mean"].tolist()


def test_nothing_is_pickled_and_no_index_is_asked_for_morrow(logged):
    folder = Path(mlflow.artifacts.download_artifacts(logged.model_uri))
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert not [path for path in files if path.read_bytes().startswith(b"\x80")]
    with zipfile.ZipFile(folder / "data" / "model.morrow") as archive:
        assert sorted(archive.namelist()) == ["arrays.safetensors", "manifest.json"]
    for name in ("requirements.txt", "conda.yaml"):
        text = (folder / name).read_text()
        assert f"pandas=={pd.__version__}" in text and "mlflow-skinny==" in text
        assert "morrow" not in text and "mlflow==" not in text and "+" not in text


def test_a_model_without_history_holds_no_ids_and_asks_for_data(model, tmp_path):
    flavor.save_model(model, tmp_path / "bare", history=False)
    assert b"Harbour" not in (tmp_path / "bare" / "data" / "model.morrow").read_bytes()
    loaded, rows = mlflow.pyfunc.load_model(tmp_path / "bare"), pd.concat([SALES, PLAN])
    pd.testing.assert_frame_equal(loaded.predict(rows), model.forecast(rows))
    with pytest.raises(MorrowError, match="without its history"):
        loaded.predict(PLAN)


def test_no_rows_forecast_the_stored_history_and_a_grid_comes_as_rows(tmp_path):
    model = morrow.fit(morrow.example("city").isel(time=slice(50)), 2, model="naive", progress=False)
    flavor.save_model(model, tmp_path / "city")
    rows = mlflow.pyfunc.load_model(tmp_path / "city").predict(pd.DataFrame())
    assert rows["mean"].tolist() == model.forecast().trips_mean.values.ravel().tolist()


def served_csv(model, rows, folder, **options):
    """What `mlflow models serve` answers to `rows` as CSV."""
    flavor.save_model(model, folder / "model", pip_requirements=[], **options)
    loaded = mlflow.pyfunc.load_model(folder / "model")
    schema = loaded.metadata.get_input_schema()
    reply = scoring_server.invocations(rows.to_csv(index=False), "text/csv", loaded, schema)
    return loaded, pd.DataFrame(json.loads(reply.response)["predictions"])


def predict_csv(model, rows, folder, **options):
    """The same without the server, which hides the error."""
    flavor.save_model(model, folder / "model", pip_requirements=[], **options)
    loaded = mlflow.pyfunc.load_model(folder / "model")
    text = io.StringIO(rows.to_csv(index=False))
    return loaded.predict(scoring_server.parse_csv_input(text, loaded.metadata.get_input_schema()))


def renamed(rows, stores):
    return rows.assign(store=rows["store"].map(dict(zip(SALES["store"].unique(), stores, strict=True))))


@pytest.mark.parametrize(
    ("fitted", "sent", "history"),
    [
        (["007", "012", "1e3"], ["1e3", "007", "012"], True),
        (["a", "b", "c"], ["007", "012", "1.10"], False),
        (["EU", "NA", "SA"], ["EU", "NA", "SA"], True),
        ([7, 12, 13], [7, 12, 14], True),
    ],
)
def test_a_csv_request_keeps_its_ids(fitted, sent, history, tmp_path):
    model = morrow.fit(renamed(SALES, fitted), 7, model="arx", id="store", **ROLES)
    rows = renamed(pd.concat([SALES, PLAN]), sent)
    loaded, found = served_csv(model, rows, tmp_path, history=history)
    expected = model.forecast(rows)
    assert found["store"].tolist() == expected["store"].tolist()
    assert found["mean"].tolist() == pytest.approx(expected["mean"].tolist())
    if history:
        plan = renamed(PLAN, fitted)
        pd.testing.assert_frame_equal(loaded.predict(plan), model.forecast(future=plan))


def test_a_csv_request_keeps_its_categories_and_no_rows_still_forecast_the_stored_history(tmp_path):
    rows = SALES.assign(kind=SALES["store"].map({"Harbour": "01", "Market": "02"}).fillna("3"))
    roles = {"id": "store", "target": "sales", "static": "kind", "progress": False}
    model = morrow.fit(rows, 7, model="linear", **roles)
    loaded, found = served_csv(model, rows, tmp_path)
    assert found["mean"].tolist() == pytest.approx(model.forecast()["mean"].tolist())
    pd.testing.assert_frame_equal(loaded.predict(pd.DataFrame()), model.forecast())


@pytest.mark.parametrize("history", [True, False])
@pytest.mark.parametrize("misname", [{"sales": "sold"}, "{}_".format], ids=["target", "all"])
def test_misnamed_columns_never_forecast_the_stored_history(history, misname, tmp_path):
    rows = renamed(pd.concat([SALES, PLAN]), ["007", "012", "013"])
    model = morrow.fit(rows, 7, model="arx", id="store", **ROLES)
    with pytest.raises(MorrowError, match=r"no column|without its history"):
        predict_csv(model, rows.rename(columns=misname), tmp_path, history=history)


@pytest.mark.parametrize(
    ("fitted", "sent"), [(["007", "012", "013"], ["007", "012", "014"]), (["1.1", "1.10", "2"],) * 2]
)
def test_numbers_that_match_no_single_id_are_refused(fitted, sent, tmp_path):
    model = morrow.fit(renamed(SALES, fitted), 7, model="arx", id="store", **ROLES)
    with pytest.raises(MorrowError, match="arrived as numbers"):
        predict_csv(model, renamed(pd.concat([SALES, PLAN]), sent), tmp_path)


def test_ids_that_became_numbers_are_refused(logged):
    rows = renamed(pd.concat([SALES, PLAN]), [7, 12, 13])
    with pytest.raises(MorrowError, match="arrived as numbers"):
        mlflow.pyfunc.load_model(logged.model_uri).predict(rows)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    monkeypatch.delitem(sys.modules, flavor.__name__)
    with pytest.raises(MorrowError, match=r"pip install '\.\[mlflow\]'"):
        import_module(flavor.__name__)
