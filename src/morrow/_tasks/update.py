"""A model's stored history, extended by new rows as if all of them had been read together."""

from dataclasses import replace

import numpy as np

from morrow._core.messages import Note
from morrow._core.options import ReadOptions
from morrow._core.panel import Panel
from morrow._core.windows import Windows
from morrow._io.hierarchy import check_hierarchy
from morrow._io.knowledge import informed_like
from morrow._io.layout import History
from morrow._io.merging import Merged, in_order, merged
from morrow._io.source import fitted_roles, load_like, whole_table
from morrow._io.table_panel import is_real


def extended_since(stored: History, data: object, options: ReadOptions) -> tuple[History, int]:
    """The whole history, with the notes of this update alone; and the first tick that `data` speak of.

    They may do so only by leaving out a row that is then zero.
    """
    schema = stored.panel.schema
    # Ignored periods are applied to the whole, since the new rows may all lie in one.
    like = replace(stored.panel, schema=replace(schema, ignored=()))
    zeros = options.missing == "zero"
    if zeros and isinstance(data, str) and data == "-":  # it is read twice
        roles = fitted_roles(data, like, replace(options, missing="mask"))[0]
        data, options = whole_table(data, roles, like.calendar).frame, ReadOptions(missing="zero")
    # A zero for a row that is absent from the new ones must not replace a stored value.
    new = load_like(data, like, replace(options, missing="mask") if zeros else options)
    both = merged(stored, new)
    check_hierarchy(both.history.layout, schema)
    history = _with_zeros(stored, both, load_like(data, like, options)) if zeros else both.history
    notes = [*new.notes, *_notes(stored, new, both, zeros)]
    if options.aggregate:
        text = "Each step is made from the new rows alone, so give every row of a step that they touch."
        notes.append(Note(text, "aggregate"))
    history = informed_like(replace(in_order(history), notes=notes), schema, options)
    first = min(new.panel.starts.min(), stored.panel.ends.max()) if zeros else new.panel.starts.min()
    return replace(history, notes=list(dict.fromkeys(history.notes))), int(first)


def _with_zeros(stored: History, both: Merged, filled: History) -> History:
    """Zeros from each series' last stored row to the newest value. `filled` has the new rows' own zeros."""
    history, panel = both.history, both.history.panel
    stops = panel.starts.copy()
    stops[: stored.panel.items] = stored.panel.starts + np.diff(stored.panel.offsets)
    last = max(_last_tick(stored.panel), _last_tick(filled.panel))
    starts = np.minimum(stops, panel.ends)
    lengths = np.maximum(last + 1 - starts, 0)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    item = np.repeat(np.arange(panel.items), lengths)
    ticks = starts[item] + np.arange(len(item)) - offsets[item]

    targets = np.zeros((len(item), *panel.targets.shape[1:]), panel.targets.dtype)
    targets[(ticks < stops[item]) | ~is_real(panel.calendar, ticks)] = np.nan
    source = np.full(panel.items, -1)
    source[both.items] = np.arange(len(both.items))
    step = ticks - filled.panel.starts[source[item]]
    given = (source[item] >= 0) & (step >= 0) & (step < np.diff(filled.panel.offsets)[source[item]])
    targets[given] = filled.panel.targets[(filled.panel.offsets[source[item]] + step)[given]]
    if panel.grid:  # a cell that is never observed, such as land, stays so
        targets[:, (panel.first_observed[0] >= panel.lengths[0]).reshape(targets.shape[1:])] = np.nan
    known, past = (np.full((len(item), 1, x.shape[2]), np.nan, x.dtype) for x in (panel.known, panel.past))
    zeros = replace(
        panel, targets=targets, known=known, past=past, offsets=offsets, starts=starts, lengths=lengths
    )
    return merged(history, replace(history, panel=zeros)).history


def _last_tick(panel: Panel) -> int:
    """Of any value."""
    rows = np.flatnonzero(~np.isnan(panel.targets).all(axis=(1, 2)))
    item = np.searchsorted(panel.offsets, rows, side="right") - 1
    return int((panel.starts[item] + rows - panel.offsets[item]).max(initial=panel.starts.min()))


def _notes(stored: History, new: History, both: Merged, zeros: bool) -> list[Note]:
    history, old, panel = both.history, stored.panel, both.history.panel

    def some(items: np.ndarray) -> str:
        return history.names(Windows.last(panel)[items * panel.channels])

    notes = []
    if both.restated:
        text = f"{both.restated:,} new value(s) restate stored ones, and replace them"
        notes.append(Note(f"{text}; {both.changed:,} of them differ."))
    if len(added := np.arange(old.items, panel.items)):
        notes.append(Note(f"{len(added):,} series are new to the model: {some(added)}."))
    own = np.flatnonzero((both.items < old.items) & (new.panel.lengths > 0))
    items = both.items[own]
    differs = np.abs(new.panel.static[own] - old.static[items]) > 0
    if len(moved := items[differs.any(axis=(1, 2))]):
        notes.append(Note(f"The new rows replace a static covariate of {some(moved)}.", warning=True))
    if zeros:
        return notes
    gaps = new.panel.starts[own] - old.ends[items]
    gaps[(gaps <= panel.calendar.slack) & ~is_real(panel.calendar, old.ends[items])] = 0
    if len(late := items[gaps > 0]):
        text = f"Up to {gaps.max():,} step(s) lie between the stored rows and the new ones of {some(late)}"
        notes.append(Note(f"{text}. They are missing values.", warning=True))
    absent = np.setdiff1d(np.arange(old.items), items)
    if len(behind := absent[old.ends[absent] == old.ends.max()]) and panel.ends.max() > old.ends.max():
        text = f"{len(behind):,} series have no new rows, so their forecasts start where they did"
        notes.append(Note(f"{text}: {some(behind)}.", warning=True))
    return notes
