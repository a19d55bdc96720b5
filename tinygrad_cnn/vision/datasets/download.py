"""Downloads a dataset file from the first mirror that serves it with a valid checksum."""

import contextlib
import gzip
import hashlib
import shutil
import sys
import tempfile
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import IO, Any
lazy from http.client import HTTPException
lazy from urllib.request import urlopen

lazy from tqdm import tqdm

from tinygrad_cnn.files import atomic_write

MAX_BYTES = 2**29
TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 2**18
_FILE_ERRORS = OSError, ValueError, EOFError, zlib.error


def download_file(urls: Sequence[str], path: Path, checksums: Collection[str]) -> None:
    """Save to `path` the first of `urls` whose MD5, compressed or decompressed, is in `checksums`.

    An existing file is kept if its checksum matches, or if every download fails.
    """
    with contextlib.suppress(*_FILE_ERRORS), open(path, "rb") as existing_file:
        return _verify_checksum(existing_file, checksums)
    failures = []
    for url in urls:
        with tempfile.TemporaryFile() as file:
            try:
                _download_url(url, file)
                _verify_checksum(file, checksums)
            except (*_FILE_ERRORS, HTTPException) as error:
                failures.append(f"  {url}: {error}")
                continue
            file.seek(0)
            return copy_atomically(file, path)
    advice = f"Download it manually to {path.parent.resolve()}"
    raise RuntimeError("\n".join([f"could not download {path.name}:", *failures, advice]))


def copy_atomically(source: Any, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        shutil.copyfileobj(source, file)


def _download_url(url: str, file: IO[bytes]) -> None:
    print(f"Downloading {url}", file=sys.stderr)
    with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
        content_length = int(response.headers.get("Content-Length", 0))
        with tqdm(total=content_length or None, unit="B", unit_scale=True, leave=False, disable=None) as progress:
            while chunk := response.read(_CHUNK_BYTES):
                progress.update(file.write(chunk))
                if file.tell() > MAX_BYTES:
                    raise ValueError(f"response exceeds MAX_BYTES={MAX_BYTES}")
    if file.tell() < content_length:
        raise ValueError(f"response is truncated: received {file.tell():,} of {content_length:,} bytes")


def _verify_checksum(file: IO[bytes], checksums: Collection[str]) -> None:
    file.seek(0)
    if file.read(512).lstrip().startswith(b"<"):
        raise ValueError("response is an HTML page, not the file")
    for stream in file, gzip.GzipFile(fileobj=file, mode="rb"):  # mirrors use different compression settings
        file.seek(0)
        digest = hashlib.md5(usedforsecurity=False)
        while stream.tell() <= MAX_BYTES and (chunk := stream.read(_CHUNK_BYTES)):
            digest.update(chunk)
        if digest.hexdigest() in checksums:
            return
    raise ValueError("MD5 checksum mismatch")
