"""Files behind an fsspec URL. They are copied to and from a local folder, so every format works as it is."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from morrow._core.files import OUR_FOLDER
from morrow._core.messages import MorrowError, require
from morrow._core.urls import reason, shown

_LAST = ("zarr.json", ".zgroup", ".zmetadata", OUR_FOLDER)  # these tell a reader that a folder is whole


class Remote:
    """A file, a folder or a pattern with *. Credentials are found by the protocol's own library."""

    def __init__(self, url: str) -> None:
        self._url, fsspec = url, require("fsspec", "remote", "A URL")
        if url.startswith(("s3://", "s3a://", "http://", "https://")):
            require("s3fs" if url.startswith("s3") else "aiohttp", "remote", "This URL")
        with self._explained(
            "open"
        ):  # an instance of its own has no stale listing, and no other's transaction
            self.filesystem, self.path = fsspec.url_to_fs(url, skip_instance_cache=True)

    def mirror(self, folder: Path) -> Path:
        """Its place in `folder`. Copies lie within one another where the originals do."""
        path, _, parameters = self.path.partition("?")
        store = repr((self.filesystem.protocol, self.filesystem.storage_options, parameters))
        parts = [part.replace(":", "_") for part in PurePosixPath(path).parts if part not in ("/", "..")]
        place = folder.joinpath(hashlib.sha256(store.encode()).hexdigest()[:8], *parts)
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def members(self) -> dict[str, PurePosixPath]:
        """Each file's path in the store, and its name below `path`: "." if `path` is that file."""
        with self._explained("read"):
            if "*" in self.path.partition("?")[0]:
                top, paths = PurePosixPath(self.path).parent, self.filesystem.glob(self.path)
                return {path: ".." / PurePosixPath(path).relative_to(top) for path in paths}
            if self.filesystem.info(self.path)["type"] != "directory":
                return {self.path: PurePosixPath()}
            paths = [path for path in self.filesystem.find(self.path) if not path.endswith("/")]
            names = {path: PurePosixPath(path).relative_to(self.path) for path in paths}
        return {path: name for path, name in names.items() if ".." not in name.parts}

    def download(self, members: dict[str, PurePosixPath], place: Path) -> None:
        for path, name in members.items():
            copy = place.parent / name.name if ".." in name.parts else place / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            with self._explained("read"):
                self.filesystem.get_file(path, str(copy))

    def check_writable(self) -> None:
        """Refuse, before any work, a store that is out of reach, and a folder that is there already."""
        with self._explained("write"):
            if not self.filesystem.root_marker:
                self.filesystem.info(self.path.partition("/")[0])  # the bucket
            with suppress(FileNotFoundError):
                if self.filesystem.info(self.path)["type"] == "directory":
                    raise MorrowError(
                        f"{shown(self._url)} is a folder, which a store cannot replace in one step. Choose a "
                        "new name, or write one file."
                    )

    def upload(self, place: Path) -> None:
        """A file appears whole or not at all. A new folder is removed again if it cannot be finished."""
        files = sorted(
            filter(Path.is_file, place.rglob("*")), key=lambda x: (x.name in _LAST, -len(x.parts), x)
        )
        with self._explained("write"):
            if place.is_file():
                self._put(place, self.path)
                return
            try:
                for file in files:
                    path = f"{self.path}/{file.relative_to(place).as_posix()}"
                    if self.filesystem.root_marker:  # it has real folders
                        self.filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
                    self._put(file, path)
            except BaseException:
                with suppress(Exception):
                    self.filesystem.rm(self.path, recursive=True)
                raise

    def _put(self, file: Path, path: str) -> None:
        with self.filesystem.transaction, file.open("rb") as source, self.filesystem.open(path, "wb") as copy:
            shutil.copyfileobj(source, copy)

    @contextmanager
    def _explained(self, action: str) -> Iterator[Any]:
        try:
            yield
        except MorrowError:
            raise
        except Exception as error:  # each protocol's library has errors of its own
            absent = isinstance(error, FileNotFoundError) and "://" not in str(error)
            cause = reason(error.__cause__ or error, self._url)
            if absent:
                cause = "its bucket or folder does not exist" if action == "write" else "it does not exist"
            raise MorrowError(f"Cannot {action} {shown(self._url)}: {cause}.") from None
