"""Ids, coordinates and attributes as JSON and arrays of numbers, so that a model file needs no pickle."""

from typing import Any

import numpy as np
import pandas as pd

from morrow._core.calendar_clock import Clock

_TEXT_TYPES = ("object", "str", "string")


def pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A description of a scalar, array or column. Its numbers are added to `arrays`."""
    if value is None or isinstance(value, str):
        return value
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        column = pd.Categorical(value)
        parts = {"categories": pack(column.categories, arrays), "codes": pack(column.codes, arrays)}
        return parts | {"ordered": bool(column.ordered)}
    values = np.asarray(value)
    flat, shape = values.ravel(), list(values.shape)
    if values.dtype.kind in "biuf":
        arrays[key := f"{len(arrays)}"] = np.array(flat, flat.dtype.newbyteorder("="))
        return {"numbers": key, "shape": shape}
    if values.dtype.kind in "mM":
        return {"counts": pack(values.astype(np.int64), arrays), "type": values.dtype.name}
    if len(flat) and (hasattr(flat[0], "calendar") or isinstance(flat[0], pd.Timestamp)):
        times = pd.Index(flat)
        clock = Clock(Clock.of(times).system, Clock.of(times).zone)
        return {
            "readings": pack(clock.read(times), arrays),
            "clock": [clock.system, clock.zone],
            "shape": shape,
        }
    texts = [
        None if pd.isna(text) else text.decode() if isinstance(text, bytes) else str(text) for text in flat
    ]
    return {"texts": texts, "shape": shape, "type": str(dtype) if str(dtype) in _TEXT_TYPES else "object"}


def unpack(saved: Any, arrays: dict[str, np.ndarray]) -> Any:
    if saved is None or isinstance(saved, str):
        return saved
    if "categories" in saved:
        codes, categories = unpack(saved["codes"], arrays), unpack(saved["categories"], arrays)
        return pd.Categorical.from_codes(codes, categories, ordered=bool(saved["ordered"]))
    if "counts" in saved:
        if np.dtype(saved["type"]).kind not in "mM":
            raise ValueError(f"{saved['type']} is not a type of time")
        return np.asarray(unpack(saved["counts"], arrays)).astype(saved["type"])
    if "numbers" in saved:
        return arrays[saved["numbers"]].reshape(saved["shape"])[()]
    if "readings" in saved:
        times = Clock(*saved["clock"][:2]).times(unpack(saved["readings"], arrays))
        return (
            times.array if isinstance(times, pd.DatetimeIndex) else times.to_numpy().reshape(saved["shape"])
        )
    if saved["type"] == "object" or (saved["type"] == "str" and pd.Index([""]).dtype == object):
        return np.array(saved["texts"], dtype=object).reshape(saved["shape"])
    return pd.array(saved["texts"], dtype=_TEXT_TYPES[_TEXT_TYPES.index(saved["type"])])
