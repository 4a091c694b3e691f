"""Fonts for users' text, which matplotlib's own may not cover."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from morrow._core.errors import MorrowWarning


def choose_fonts(figure: Figure) -> None:
    """Let installed fonts draw what the usual one cannot, and warn once of what none of them can."""
    usual = FT2Font(font_manager.findfont(font_manager.FontProperties()))
    lacking = {text: _lacking(usual, set(text.get_text())) for text in figure.findobj(Text)}
    families, missing = _families_for(set().union(*lacking.values()))
    for text, letters in lacking.items():
        if letters:
            text.set(fontfamily=[*text.get_fontfamily(), *families])
    if missing:
        warnings.warn(
            f"No installed font has {''.join(sorted(missing)[:10])!r}, so the plot shows boxes instead. "
            "Install one that covers this script, such as Noto Sans CJK for Chinese, Japanese or Korean.",
            MorrowWarning,
            stacklevel=4,
        )


@contextmanager
def without_glyph_warnings() -> Iterator[None]:
    """Matplotlib would repeat, for each letter, what `choose_fonts` has said."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def _lacking(font: FT2Font, letters: set[str]) -> set[str]:
    return {x for x in letters if not x.isspace() and not font.get_char_index(ord(x))}


def _families_for(letters: set[str]) -> tuple[list[str], set[str]]:
    """The families that cover `letters`, and the letters left. Matplotlib's own list misses new fonts."""
    paths = font_manager.findSystemFonts() if letters else []
    families, left = list[str](), letters
    for path in sorted(paths, key=lambda path: ("sans" not in Path(path).name.lower(), path)):
        with suppress(OSError, RuntimeError):  # a broken font, or one of bitmaps
            font = FT2Font(path)
            helps = (rest := _lacking(font, left)) != left
            if helps or font.family_name in families:  # the latter is another weight
                font_manager.fontManager.addfont(path)
            if helps:
                families, left = [*families, font.family_name], rest
    return families, left
