"""Maps for the page. A layer's frames are stacked in one picture, which the slider moves behind a window."""

import base64
import io
import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageColor

from morrow._core.arrays import observed_mean
from morrow._report import words
from morrow._report.maps import COLOURS, Maps

_PIXELS = 2_400_000  # on a whole page; at worst each takes 4/3 of a byte
_MOST_FRAMES = 96
_TALLEST = 16_000  # what browsers will draw
_BLANK = 255


@dataclass(frozen=True)
class Film:
    """`strips` maps each layer's label to a data URL. `key` labels the colour bar's ends and middle."""

    name: str
    times: list[str]
    strips: dict[str, str]
    rows: int
    columns: int
    aspect: float
    key: list[str]
    caption: str
    colours: tuple[str, ...] = COLOURS


def film(maps: Maps, among: int) -> Film:
    """One of `among` on the page. One that would be too large loses frames and detail, and says so."""
    count, rows, columns = next(iter(maps.layers.values())).shape
    frames = np.unique(np.linspace(0, count - 1, min(count, _MOST_FRAMES)).round().astype(int))
    pixels = len(frames) * rows * columns * len(maps.layers) * among
    merged = math.ceil(max(math.sqrt(pixels / _PIXELS), len(frames) * rows / _TALLEST))
    low, high, power = maps.scale
    layers = {label: _coarser(values[frames], merged) for label, values in maps.layers.items()}
    strips = {
        label: _picture(np.clip((x - low) / (high - low), 0, 1) ** power) for label, x in layers.items()
    }
    remarks = {
        f"{maps.extent}.": True,
        "Colours follow the square root, so that quiet cells show.": power != 1,
        "Blank cells have no value.": any(np.isnan(values).any() for values in layers.values()),
        f"Each square is the mean of {merged} × {merged} cells.": merged > 1,
        f"{len(frames)} of the {count:,} frames are shown.": len(frames) < count,
    }
    key = [words.number(low + (high - low) * share ** (1 / power), high - low) for share in (0, 0.5, 1)]
    caption = " ".join(remark for remark, applies in remarks.items() if applies)
    _, rows, columns = next(iter(layers.values())).shape
    return Film(
        maps.name, words.moments(maps.times[frames]), strips, rows, columns, maps.aspect, key, caption
    )


def _coarser(values: np.ndarray, size: int) -> np.ndarray:
    count, rows, columns = values.shape
    padded = np.pad(
        values.astype(float), [(0, 0), (0, -rows % size), (0, -columns % size)], constant_values=np.nan
    )
    blocks = padded.reshape(count, padded.shape[1] // size, size, -1, size).swapaxes(2, 3)
    return np.asarray(observed_mean(blocks.reshape(*blocks.shape[:3], -1), 3))


def _picture(shares: np.ndarray) -> str:
    """[frames, rows, columns] from 0 to 1, as one PNG in which NaN is transparent."""
    shades = np.where(np.isnan(shares), _BLANK, np.round(shares * (_BLANK - 1))).astype(np.uint8)
    stops = np.array([ImageColor.getrgb(colour) for colour in COLOURS])
    ramp = [np.interp(np.arange(256), np.linspace(0, _BLANK - 1, len(stops)), part) for part in stops.T]
    image, file = Image.fromarray(shades.reshape(-1, shades.shape[2])), io.BytesIO()
    image.putpalette(np.stack(ramp, axis=1).round().astype(np.uint8).tobytes())
    image.save(file, "PNG", transparency=_BLANK)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
