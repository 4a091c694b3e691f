"""The public surface as plain data. At a release: python tests/surface/surface.py COMMIT"""

import contextlib
import inspect
import io
import json
import pkgutil
import sys
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

import typer

import morrow
from morrow._cli import app, main

RECEIVED = ("FittedModel", "Backtest")  # users never construct these
QUICK = {"model": "naive", "progress": False}


def parameters(function):
    """Each parameter's position, or None where it has none, and whether it must be given."""
    found = {}
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        found[str(parameter.kind) if variadic else parameter.name] = {
            "position": place if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD else None,
            "required": not variadic and parameter.default is parameter.empty,
        }
    return found


def members(name, kind, constructed=True):
    """A class's constructor, and the public members that Morrow's own classes give it."""
    yield name, parameters(kind) if constructed and not issubclass(kind, Exception) else {}
    ours = [base for base in kind.__mro__ if base.__module__.startswith("morrow")]
    for key in {key for base in ours for key in (*vars(base), *inspect.get_annotations(base))}:
        if not key.startswith("_"):
            member = getattr(kind, key, None)
            yield f"{name}.{key}", parameters(member) if callable(member) else {}


def python():
    from morrow.adapters import tfb

    inner = [
        f"{package.__name__}.{module.name}"
        for package in (morrow, morrow.adapters)
        for module in pkgutil.iter_modules(package.__path__)
        if not module.name.startswith("_")
    ]
    for module in map(import_module, ["morrow", *inner]):
        for key in vars(module).get("__all__", ()):
            member, name = getattr(module, key), f"{module.__name__}.{key}"
            if inspect.isclass(member):
                yield from members(name, member, key not in RECEIVED)
            else:
                yield name, parameters(member) if callable(member) else {}
    for key in set(morrow.models.__all__) - {"Model"}:
        yield f"model {getattr(morrow.models, key).name}", {}
        yield from members(f"morrow.adapters.tfb.{key}", getattr(tfb, key))


def commands():
    root = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        arguments = [one for one in command.params if not one.opts[0].startswith("-")]
        found = {
            f"argument {place}": {"position": place, "required": one.required}
            for place, one in enumerate(arguments)
        }
        for flag in command.params:
            for spelling in (*flag.opts, *flag.secondary_opts) if flag not in arguments else ():
                found[spelling] = {"position": None, "required": flag.required, "switch": flag.is_flag}
        yield f"$ morrow {name}".strip(), found


def printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        main([str(argument) for argument in arguments])
    return json.loads(output.getvalue())


def results(folder):
    """The columns, variables and keys of what each verb gives."""

    def columns(table):
        return {str(name): {"position": place, "required": False} for place, name in enumerate(table)}

    def keys(names):
        return {str(name): {"position": None, "required": False} for name in names}

    sales, plan, city = (morrow.example(name) for name in ("sales", "plan", "city"))
    model = morrow.fit(sales, 7, known="promo", **QUICK)
    backtest = morrow.backtest(sales, 7, target="sales", windows=2, **QUICK)
    tables = {
        "example sales": sales,
        "example plan": plan,
        "forecast": model.forecast(future=plan),
        "forecast total": model.forecast(future=plan, total=7),
        "forecast level": model.forecast(future=plan, level=80),
        "leaderboard": model.leaderboard,
        "importance": model.importance(),
        "backtest forecasts": backtest.forecasts,
        "backtest scores": backtest.scores,
        **{f"backtest scores by {by}": backtest.scores_by(by) for by in ("series", "step", "cutoff")},
        "impute": morrow.impute(sales, target="sales", steps=1, progress=False),
    }
    yield from ((f"columns of {name}", columns(table)) for name, table in tables.items())

    events = sales.assign(lat=52.5 + sales["promo"] / 100, lon=13.4)
    grids = {
        "example city": city,
        "forecast": morrow.forecast(city, 3, **QUICK),
        "grid": morrow.grid(events, freq="D"),
    }
    yield from ((f"variables of {name}", keys(grid.variables)) for name, grid in grids.items())

    wide = sales.pivot(index="date", columns="store", values="sales").reset_index()
    wide.to_csv(file := folder / "wide.csv", index=False)
    benchmarks = {
        "tslib": morrow.benchmark(file, 7, **QUICK),
        "tfb": morrow.benchmark(file, 7, protocol="tfb", **QUICK),
        "grid": morrow.benchmark(city, 6, **QUICK),
    }
    for name, result in benchmarks.items():
        yield f"attributes of benchmark {name}", keys(key for key in dir(result) if not key.startswith("_"))
        yield f"keys of benchmark {name}", keys(result.to_dict())
    yield "keys of inspect", keys(found := morrow.inspect(file))
    yield "keys of a note", keys(found["notes"][0])
    yield "keys of backtest --json", keys(printed("backtest", file, "--horizon=7", "--model=naive", "--json"))


def surface():
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        return dict(sorted([*python(), *commands(), *results(Path(folder))]))


def breaks(released, current):
    """Each way in which a program written against `released` would fail with `current`."""
    for name, parts in released.items():
        if name not in current:
            yield f"{name} is gone"
            continue
        for key, was in parts.items():
            now = current[name].get(key)
            if now is None:
                yield f"{name}: {key} is gone"
            elif was["position"] not in (None, now["position"]):
                yield f"{name}: {key} has moved"
            elif was.get("switch") != now.get("switch"):
                yield f"{name}: {key} has changed in whether it takes a value"
        for key, now in current[name].items():
            if now["required"] and not parts.get(key, {}).get("required"):
                yield f"{name}: {key} has become required"


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(parts)}" for name, parts in surface().items()]
    with Path(__file__).with_name(f"{sys.argv[1]}.json").open("x") as record:  # never written twice
        record.write("{\n" + ",\n".join(lines) + "\n}\n")
