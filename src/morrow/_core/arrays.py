"""Array code that runs unchanged on NumPy arrays and torch tensors.

Predictors are written once, against the array API. They get NumPy arrays as a rule, device tensors when
training on a GPU, and symbolic tensors when exported, so that none of the three can drift from the others.
"""

from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace

Array: TypeAlias = Any


def namespace(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else array_namespace(array)


def placed_like(values: np.ndarray, array: Array) -> Array:
    """`values`, as the same kind of array as `array` and on its device."""
    if isinstance(array, np.ndarray):
        return values
    return namespace(array).asarray(np.array(values)).to(array.device, non_blocking=True)


def single(array: Array) -> Array:
    xp = namespace(array)
    return xp.astype(array, xp.float32, copy=False)


def double(array: Array) -> Array:
    xp = namespace(array)
    return xp.astype(array, xp.float64, copy=False)


def filled(array: Array, value: Array | float = 0.0) -> Array:
    """`array` with `value` in place of NaN."""
    xp = namespace(array)
    return xp.where(xp.isnan(array), value, array)


def observed_mean(array: Array, axis: int, keepdims: bool = False) -> Array:
    """The mean of the values that are not NaN; NaN where there are none."""
    xp = namespace(array)
    if xp is np and array.size and not np.isnan(total := array.sum(axis=axis, keepdims=keepdims)).any():
        return total / array.shape[axis]  # the same bits, in one pass
    seen = ~xp.isnan(array)
    count = xp.sum(xp.astype(seen, array.dtype), axis=axis, keepdims=keepdims)
    total = xp.sum(xp.where(seen, array, 0.0), axis=axis, keepdims=keepdims)
    return total / xp.where(count > 0, count, float("nan"))


def last_observed(array: Array) -> Array:
    """The last value that is not NaN along the last axis: [..., steps] to [...]."""
    xp = namespace(array)
    rank = xp.where(xp.isnan(array), 0.0, placed_like(np.arange(1, array.shape[-1] + 1, dtype="f4"), array))
    newest = rank == xp.max(rank, axis=-1, keepdims=True)
    return xp.sum(xp.where(newest, array, 0.0), axis=-1)


def interpolation(known: Any, wanted: Any) -> np.ndarray:
    """[known, wanted]: the matrix that interpolates linearly, and holds the end values beyond the ends."""
    return np.stack([np.interp(wanted, known, row) for row in np.eye(len(known))])
