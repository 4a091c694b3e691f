"""What was understood of some data, as plain values."""

from dataclasses import asdict
from typing import Any

import numpy as np

from morrow._io.layout import Source

_VALUES_PER_PASS = 1 << 22


def summary(source: Source) -> dict[str, Any]:
    """Kind, roles, step, span, series, gaps and notes, ready for JSON."""
    panel, schema = source.panel, source.panel.schema
    edges = np.array([panel.starts.argmin(), panel.ends.argmax()])
    first, last = source.layout.times(panel, edges, np.array([panel.starts.min(), panel.ends.max() - 1]))
    size = max(1, _VALUES_PER_PASS // panel.channels)
    blocks = (panel.targets[start : start + size] for start in range(0, len(panel.targets), size))
    observed = sum(int(np.count_nonzero(~np.isnan(block))) for block in blocks)
    rows = int(panel.lengths.sum())
    return {
        "kind": "grid" if panel.grid else "table",
        "time": schema.time,
        "id": list(schema.ids),
        "target": list(schema.targets),
        "known": list(schema.known),
        "past": list(schema.past),
        "static": list(schema.static),
        "freq": panel.calendar.freq,
        "step": panel.calendar.describe(),
        "start": first.isoformat() if panel.calendar.dated else int(first),
        "end": last.isoformat() if panel.calendar.dated else int(last),
        "grid": list(panel.grid) if panel.grid else None,
        "series": panel.items * panel.channels,
        "shortest": int(panel.lengths.min()),
        "longest": int(panel.lengths.max()),
        "future_rows": len(panel.targets) - rows,
        "observed": observed,
        "gaps": rows * panel.channels - observed,
        "notes": [asdict(note) for note in source.notes],
    }
