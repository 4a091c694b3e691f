"""The container: a zip of one JSON document and one safetensors file. Neither can run code."""

import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from morrow._core.errors import MorrowError
from morrow._core.files import atomic

FORMAT = 2
_MANIFEST, _ARRAYS = "manifest.json", "arrays.safetensors"
_MAX_MANIFEST = 1 << 28
_MAX_EXPANSION = 20  # Morrow stores without compression; this leaves room for a file that was zipped again


def write_archive(
    path: str | os.PathLike[str], manifest: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    with atomic(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        document = json.dumps({"format": FORMAT, **manifest}, indent=1)
        archive.writestr(zipfile.ZipInfo(_MANIFEST), document)
        packed = draft.with_name(draft.parent.name)  # short, and never the draft's own name
        try:
            safetensors.numpy.save_file(
                {name: np.asarray(a, order="C") for name, a in arrays.items()}, packed
            )
        except SafetensorError as error:
            raise OSError(str(error)) from error
        with (
            packed.open("rb") as source,
            archive.open(zipfile.ZipInfo(_ARRAYS), "w", force_zip64=True) as entry,
        ):
            shutil.copyfileobj(source, entry)


def read_archive(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    if not _is_file(path):
        raise MorrowError(f"There is no model file {path}. Check the path, or make one with `morrow fit`.")
    try:
        with zipfile.ZipFile(path) as archive:
            room = max(_MAX_EXPANSION * Path(path).stat().st_size, 1 << 26)
            if (
                archive.getinfo(_MANIFEST).file_size > min(room, _MAX_MANIFEST)
                or archive.getinfo(_ARRAYS).file_size > room
            ):
                raise ValueError("it unpacks to an implausible size")
            manifest = json.loads(archive.read(_MANIFEST))
            if (version := manifest.pop("format")) > FORMAT:
                raise MorrowError(
                    f"{path} is a model file of format {version}, from a newer Morrow; this one reads up to "
                    f"format {FORMAT}. Upgrade Morrow to open it."
                )
            return manifest, safetensors.numpy.load(archive.read(_ARRAYS))
    except (
        zipfile.BadZipFile, zlib.error, SafetensorError, OSError, EOFError,
        AttributeError, KeyError, RuntimeError, TypeError, ValueError,
    ) as error:  # fmt: skip
        raise damaged(path, error) from error


def is_archive(data: object) -> bool:
    """Whether `data` is the path of a model file, whatever its name."""
    if not isinstance(data, str | os.PathLike) or not _is_file(data):
        return False
    try:
        with zipfile.ZipFile(data) as archive:
            return {_MANIFEST, _ARRAYS} <= set(archive.namelist())
    except (zipfile.BadZipFile, OSError, RuntimeError, ValueError):
        return False


def _is_file(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path.is_file raises on a name that is too long


def damaged(path: str | os.PathLike[str], cause: Exception) -> MorrowError:
    return MorrowError(
        f"{path} is damaged, or is not a Morrow model file ({str(cause).rstrip('.')}). "
        "Restore it from a copy, or fit the model again."
    )
