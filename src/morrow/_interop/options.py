"""The options that a foreign checkpoint was trained with, under the original's names."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from morrow._core.errors import MorrowError, unknown

Choice = TypeVar("Choice")

_LARGEST = 100_000


@dataclass(frozen=True)
class ForeignOptions:
    """Checked access to a run's options. Those that shape no network, such as the batch size, go unread."""

    values: Mapping[str, Any]

    @classmethod
    def read(cls, source: Mapping[str, Any] | str | Path) -> "ForeignOptions":
        if isinstance(source, Mapping):
            return cls(source)
        try:
            values = json.loads(Path(source).read_bytes())
        except (OSError, ValueError) as error:
            raise MorrowError(
                f"The options in {source} cannot be read ({error}). Give a JSON file."
            ) from error
        if not isinstance(values, dict):
            raise MorrowError(
                f'{source} must hold one JSON object, such as {{"seq_len": 96, "pred_len": 96}}.'
            )
        return cls(values)

    def size(self, name: str, default: int | None = None, *, least: int = 1, most: int = _LARGEST) -> int:
        value = self.values.get(name, default)
        if value is None:
            raise MorrowError(
                f"The options lack {name!r}. Add the value that the checkpoint was trained with."
            )
        if type(value) is not int or not least <= value <= most:
            raise MorrowError(
                f"The option {name!r} must be a whole number from {least} to {most}, not {value!r}."
            )
        return value

    def rate(self, name: str, default: float) -> float:
        value = self.values.get(name, default)
        if not isinstance(value, int | float) or not 0 <= value < 1:
            raise MorrowError(f"The option {name!r} must be at least 0 and below 1, not {value!r}.")
        return float(value)

    def switch(self, name: str, default: bool) -> bool:
        return bool(self.choice(name, default, (False, True)))

    def choice(self, name: str, default: Choice, choices: tuple[Choice, ...]) -> Choice:
        value = self.values.get(name, default)
        if value not in choices:
            raise unknown(name, value, choices)
        return value

    def encoder(self, *, width: int, heads: int, layers: int, hidden: int) -> dict[str, Any]:
        """The four sizes that every code base names alike, given its defaults."""
        width, heads = self.size("d_model", width), self.size("n_heads", heads)
        if width % heads:
            raise MorrowError(f"n_heads ({heads}) must divide d_model ({width}). Check the options.")
        layers, hidden = self.size("e_layers", layers, most=256), self.size("d_ff", hidden)
        return {"width": width, "heads": heads, "layers": layers, "hidden": hidden}
