"""A version's two files: as a folder in the registry, and as one archive for another hospital."""

import hashlib
import json
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from clinigate.contracts.errors import BadInput, Damaged
from clinigate.contracts.files import replacing
from clinigate.contracts.manifest import Manifest

MANIFEST, GRAPH, CHECKSUMS = "manifest.json", "model.onnx", "SHA256SUMS"
LARGEST_MB = {MANIFEST: 16, GRAPH: 1024, CHECKSUMS: 1}


@dataclass(frozen=True)
class Bundle:
    manifest_json: bytes
    graph: bytes

    @classmethod
    def of(cls, manifest: Manifest, graph: bytes) -> Self:
        return cls(manifest.model_dump_json(indent=1).encode(), graph)

    @property
    def sha256(self) -> str:
        """The version's hash. The manifest holds the graph's, so this covers both files."""
        return hashlib.sha256(self.manifest_json).hexdigest()

    @property
    def checksums(self) -> bytes:
        return f"{self.sha256}  {MANIFEST}\n{hashlib.sha256(self.graph).hexdigest()}  {GRAPH}\n".encode()

    def manifest(self) -> Manifest:
        try:
            fields = json.loads(self.manifest_json)
        except (ValueError, RecursionError):
            raise BadInput(f"{MANIFEST} is not JSON.") from None
        if isinstance(fields, dict) and fields.get("format", 1) != 1:
            raise BadInput(f"{MANIFEST} was written by a newer Clinigate. Upgrade this one.")
        return Manifest.parse(fields, MANIFEST)


@contextmanager
def staged(bundle: Bundle, parent: Path) -> Iterator[Path]:
    """The bundle on disk in a hidden folder, for the caller to rename. Removed if it does not."""
    folder = Path(tempfile.mkdtemp(dir=parent, prefix=".staged-"))
    try:
        for name, content in ((MANIFEST, bundle.manifest_json), (GRAPH, bundle.graph)):
            with replacing(folder / name) as file:
                file.write(content)
            (folder / name).chmod(0o400)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def read_folder(folder: Path, sha256: str) -> Bundle:
    try:
        bundle = Bundle((folder / MANIFEST).read_bytes(), (folder / GRAPH).read_bytes())
    except OSError as error:
        raise Damaged(f"cannot read {error.filename} ({error.strerror})") from None
    if bundle.sha256 != sha256:
        raise Damaged(f"{MANIFEST} does not have the hash that was registered")
    return bundle


def write_archive(bundle: Bundle, path: Path) -> None:
    with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(MANIFEST, bundle.manifest_json)
        archive.writestr(GRAPH, bundle.graph)
        archive.writestr(CHECKSUMS, bundle.checksums)


def read_archive(path: Path) -> Bundle:
    """Reads three members by name into memory, so no name in the archive can reach the disk."""
    try:
        with zipfile.ZipFile(path) as archive:
            manifest, graph, checksums = (_member(archive, name) for name in (MANIFEST, GRAPH, CHECKSUMS))
    except OSError as error:
        raise BadInput(
            f"Cannot read {path}: {error.strerror}. Give a file from `clinigate models export`."
        ) from None
    except (zipfile.BadZipFile, KeyError, zlib.error, EOFError, RuntimeError):
        raise BadInput(
            f"{path} is not a whole file from `clinigate models export`. Export and copy it again."
        ) from None
    bundle = Bundle(manifest, graph)
    if checksums != bundle.checksums:
        raise Damaged(f"{path} was changed after it was exported: its hashes do not match. Export it again.")
    return bundle


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    size = archive.getinfo(name).file_size
    if size > LARGEST_MB[name] << 20:
        raise BadInput(f"{archive.filename}: {name} is over the limit of {LARGEST_MB[name]} MB.")
    with archive.open(name) as member:
        return member.read(size)
