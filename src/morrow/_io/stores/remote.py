"""Files behind an fsspec URL. They are copied to and from a local folder, so every format works as it is."""

import hashlib
import re
import shutil
from contextlib import suppress
from pathlib import Path, PurePosixPath

from morrow._core.files import OUR_FOLDER
from morrow._core.messages import MorrowError, require
from morrow._core.urls import shown
from morrow._io.stores import reaching

_LAST = ("zarr.json", ".zgroup", ".zmetadata", OUR_FOLDER)  # these tell a reader that a folder is whole


class Remote:
    """A file, a folder, or a pattern of GeoTIFF files. The protocol's library finds the credentials."""

    def __init__(self, url: str) -> None:
        self._url, fsspec = url, require("fsspec", "remote", "A URL")
        for protocols, module in (("s3a?", "s3fs"), ("https?", "aiohttp")):
            if re.search(f"(^|::){protocols}://", url):
                require(module, "remote", "This URL")
        # An instance of its own has no stale listing, and no other caller's transaction.
        with reaching("open", url):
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
        with reaching("read", self._url):
            if "*" in self.path.partition("?")[0]:
                if not re.fullmatch(r"[^*]*/[^/]*\.tiff?", self.path, re.I):
                    raise MorrowError("A * in a URL picks GeoTIFF files within one folder. Give the folder.")
                return {
                    path: PurePosixPath("..", PurePosixPath(path).name)
                    for path in self.filesystem.glob(self.path)
                }
            if self.filesystem.info(self.path)["type"] != "directory":
                return {self.path: PurePosixPath()}
            paths = [path for path in self.filesystem.find(self.path) if not path.endswith("/")]
            names = {path: PurePosixPath(path).relative_to(self.path) for path in paths}
        return {path: name for path, name in names.items() if ".." not in name.parts}

    def download(self, members: dict[str, PurePosixPath], place: Path) -> None:
        for path, name in members.items():
            copy = place.parent / name.name if ".." in name.parts else place / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            with reaching("read", self._url):
                self.filesystem.get_file(path, str(copy))

    def check_writable(self) -> None:
        """Refuse, before any work, a store that is out of reach, and a folder that is there already."""
        with reaching("write", self._url):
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
        with reaching("write", self._url):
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
