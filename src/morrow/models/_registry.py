"""Models by name. The list is closed: it is `morrow.models.__all__`, and no file can add to it."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from morrow import models
from morrow._core.errors import MorrowError, unknown
from morrow._core.records import build
from morrow.models._contract import Model, Predictor, Saved


def registry() -> dict[str, type[Model]]:
    kinds = (getattr(models, name) for name in models.__all__)
    return {kind.name: kind for kind in kinds if kind is not Model}


def resolve(model: str | Model, options: Mapping[str, Any] | None = None) -> Model:
    """A name or a configured model, with `options` set on it."""
    if isinstance(model, Model):
        return build(type(model), {**asdict(model), **(options or {})}, f"option of {model.name} called")
    kinds = registry()
    name = model.strip().lower().replace("_", "-") if isinstance(model, str) else model
    if not isinstance(name, str) or name not in kinds:
        raise unknown("model", model, kinds)
    return build(kinds[name], options or {}, f"option of {name} called")


def check_restorable(model: Model) -> None:
    """A file holds only a model's name, and so gives back only the class that the registry has for it."""
    if type(model) not in registry().values():
        raise MorrowError(
            f"{type(model).__qualname__} is not one of Morrow's own models, so a model file could not "
            "restore it. Use it without saving it, or fit a model from morrow.models."
        )


def restore(saved: Saved) -> Predictor:
    return resolve(saved.model, saved.options).restore(saved)
