"""The disk cache of compiled code. An entry is a zip file, whose checksums reveal damage."""

import hashlib
import json
import os
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from stannite.version import VERSION


class Artifact(NamedTuple):
    manifest: dict[str, Any]
    binary: bytes


def folder() -> Path:
    if chosen := os.environ.get("STANNITE_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("stannite", appauthor=False)


@cache
def _compiler_identity() -> str:
    """An install from a git URL changes the compiler without changing its version."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256(VERSION.encode())
    for layer in ("language", "ir", "library", "compiler", "backends", "inference"):
        for path in sorted((package / layer).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def cached(key: Any, build: Callable[[], Artifact]) -> Artifact:
    """`key` is anything that JSON can hold. Without a folder that can be written, this only builds."""
    name = hashlib.sha256(json.dumps([_compiler_identity(), key]).encode()).hexdigest()
    path = folder() / f"{name[:40]}.zip"
    # Damage to a header can raise nearly anything, such as the error of some decompressor.
    with suppress(Exception), zipfile.ZipFile(path) as entry:
        return Artifact(json.loads(entry.read("manifest.json")), entry.read("binary"))
    built = build()
    manifest = json.dumps(built.manifest)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            partial = Path(scratch) / path.name
            with zipfile.ZipFile(partial, "w") as entry:
                entry.writestr("manifest.json", manifest)
                entry.writestr("binary", built.binary)
            partial.replace(path)
    return Artifact(json.loads(manifest), built.binary)
