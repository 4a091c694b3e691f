"""The commands that fit and forecast."""

import itertools
import json
import sys
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import morrow
from morrow._api.options import FitOptions, reading_and_fitting
from morrow._cli.flags import (
    AsJson,
    File,
    Future,
    Horizon,
    ModelName,
    ModelOutput,
    Settings,
    TableOutput,
    configured,
    model_options,
    names,
    shared_flags,
    value_of,
)
from morrow._cli.showing import (
    Plot,
    Report,
    plot_forecast,
    save_plot,
    summarise_backtest,
    summarise_forecast,
)
from morrow._cli.writing import check_result, write_result
from morrow._core.errors import MorrowError
from morrow._io.options import ReadOptions
from morrow._training.run import World

if TYPE_CHECKING:
    from morrow.models import Model
    from morrow.models._fitted import Fitted

Init = Annotated[Path | None, Option(metavar="MODEL", help="A model file to start from.")]
Freeze = Annotated[list[str] | None, Option(metavar="A,B", help="The parts of --init that stay fixed.")]
Resume = Annotated[bool, Option("--resume", help="Carry on from the checkpoints of an interrupted run.")]


@shared_flags(ReadOptions, FitOptions)
def forecast(
    options: dict[str, Any],
    file: Annotated[
        str | None, Argument(metavar="FILE", help="A table or a grid; - is standard input.")
    ] = None,
    horizon: Annotated[str | None, Option(metavar="N", help="Steps, or a duration such as 2d.")] = None,
    output: TableOutput = None,
    saved: Annotated[
        Path | None, Option("--from", metavar="MODEL", help="Use this model; do not train.")
    ] = None,
    future: Future = None,
    total: Annotated[
        str | None, Option(metavar="N", help="Sums over N steps, or periods such as MS.")
    ] = None,
    level: Annotated[
        list[str] | None, Option(metavar="80,95", help="Nixtla-style lo and hi columns.")
    ] = None,
    report: Report = None,
    plot: Plot = None,
    model: ModelName = None,
    settings: Settings = None,
    init: Init = None,
    freeze: Freeze = None,
) -> None:
    """Forecast past the end of a file, with intervals."""
    from morrow._api.forecasting import Request, gathered, history, pieces, ready
    from morrow._api.one_call import fit_for_forecast
    from morrow._api.reporting import report_forecast
    from morrow._api.retesting import refitted, replayed

    check_result(output, file, future, saved, init, report=report, plot=plot, logs=options.get("logs"))
    request = Request(total, [value_of(text) for text in names(level)] or None)
    if saved:
        reading, _ = reading_and_fitting(options)
        fitted = _as_saved(saved, horizon, options, model=model, set=settings, init=init, freeze=freeze)
        source = ready(fitted, history(fitted, file, reading), future)
        request.check(source, fitted.horizon, output)
    elif file and horizon:
        chosen = _chosen(model, settings, init)
        fitted, source = fit_for_forecast(
            file, horizon, options, chosen, init, names(freeze), future, request, output
        )
    else:
        raise MorrowError("Give a FILE and --horizon N to fit a model, or --from MODEL to use a saved one.")
    parts = pieces(fitted, source, request)
    result = gathered(parts) if report or plot else next(parts)  # otherwise only the first piece is held
    write_result(itertools.chain([result], parts), output)
    if plot:
        plot_forecast(result, source, total, plot)
    if report:
        evidence = (
            replayed(fitted, source, total)
            if saved
            else refitted(fitted, source, total, options, init, names(freeze))
        )
        report_forecast(report, fitted, source, result, total, evidence)
    summarise_forecast(result, source, total, options.get("progress"))


def _chosen(model: str | None, settings: list[str] | None, init: Path | None) -> "str | Model | None":
    """Without `--model`, `--set` is about the kind of model that `--init` holds."""
    from morrow._api.fitted_model import as_fitted

    return configured(model, settings, as_fitted(init).name if init and settings else "auto")


def _as_saved(path: Path, horizon: str | None, options: dict[str, Any], **training: Any) -> "Fitted":
    """The model of `--from`, unless a flag asks for what only a new fit could give."""
    from morrow._api.fitted_model import as_fitted
    from morrow._api.fitting import steps_in

    if options.get("device", "auto") not in ("auto", "cpu"):
        raise MorrowError("--device chooses where to train, and --from trains nothing. Leave it out.")
    unused = [name for name, given in training.items() if given]
    unused += [
        f.name for f in fields(FitOptions) if f.name in options and f.name not in ("progress", "device")
    ]
    if unused:
        raise MorrowError(f"--from uses a model as it was fitted. Leave out --{unused[0].replace('_', '-')}.")
    fitted = as_fitted(path)
    if horizon and steps_in(horizon, fitted.source.panel) != fitted.horizon:
        raise MorrowError(f"{path} forecasts {fitted.horizon} steps. Leave out --horizon, or fit again.")
    return fitted


@shared_flags(ReadOptions, FitOptions)
def fit(
    options: dict[str, Any],
    file: File,
    horizon: Horizon,
    output: ModelOutput,
    model: ModelName = None,
    settings: Settings = None,
    init: Init = None,
    freeze: Freeze = None,
    resume: Resume = False,
) -> None:
    """Fit a model and save it in one file."""
    chosen = _chosen(model, settings, init)
    fitted = morrow.fit(
        file, horizon, model=chosen, init=init, freeze=names(freeze), output=output, resume=resume, **options
    )
    _show_saved(fitted, output)


@shared_flags(ReadOptions, FitOptions)
def pretrain(
    options: dict[str, Any],
    files: Annotated[list[str], Argument(metavar="FILE...", help="Tables or grids, of any sizes and steps.")],
    horizon: Horizon,
    output: ModelOutput,
    model: ModelName = None,
    settings: Settings = None,
    resume: Resume = False,
) -> None:
    """Pretrain a network on several files, to forecast or tune on others."""
    from morrow._api.fitting import pretrain_data

    fitted = pretrain_data(files, horizon, options, model, output, resume, model_options(settings))
    _show_saved(fitted, output)


@shared_flags(ReadOptions, FitOptions)
def backtest(
    options: dict[str, Any],
    file: File,
    horizon: Horizon,
    models: Annotated[
        list[str] | None, Option("--models", "--model", metavar="A,B", help="Default: auto.")
    ] = None,
    windows: Annotated[int | None, Option(help="How many cutoffs. Default: 5.")] = None,
    step: Annotated[
        str | None, Option(metavar="N", help="From one cutoff to the next. Default: the horizon.")
    ] = None,
    cutoffs: Annotated[
        list[str] | None, Option(metavar="A,B", help="The last time that each forecast sees.")
    ] = None,
    gap: Annotated[str, Option(metavar="N", help="Steps to skip after each cutoff.")] = "0",
    refit: Annotated[bool, Option("--refit", help="Fit again at every cutoff.")] = False,
    future: Annotated[
        str | None, Option(metavar="FILE", help="Covariates as predicted at each cutoff.")
    ] = None,
    settings: Settings = None,
    output: Annotated[
        Path | None, Option("-o", "--output", help="Write every forecast beside its actual.")
    ] = None,
    report: Report = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Score forecasts from past cutoffs, beside seasonal naive's."""
    from morrow._api.backtesting import backtest_data, evidence_of
    from morrow._api.reporting import report_backtest
    from morrow._io.output import check_table_path

    check_result(output, file, future, report=report, plot=plot, logs=options.get("logs"))
    check_table_path(output)
    chosen = [configured(name, settings) or name for name in names(models) or ["auto"]]
    result = backtest_data(
        file, horizon, options, chosen, windows=windows, step=step, cutoffs=names(cutoffs) or None,
        gap=gap, refit=refit, future=future, output=output,
    )  # fmt: skip
    if report:
        report_backtest(report, evidence_of(result))
    if output:
        write_result([result.forecasts], output)
    if plot:
        save_plot(morrow.plot(result), plot)
    summarise_backtest(result, options.get("progress"))
    if World.launched().rank == 0:
        scores = json.loads(result.scores.to_json(orient="records", double_precision=15))
        document = {"scores": scores, "skipped": result.skipped, "notes": result.notes}
        print(json.dumps(document, indent=2) if as_json else result)


def _show_saved(model: "morrow.FittedModel", path: Path) -> None:
    if World.launched().rank == 0:
        print(f"{model}\nSaved in {path}.", file=sys.stderr)
