"""Views of an open file that start at its current offset, so that one file can hold several checkpoints."""

import io
import os
import re
import struct
import zipfile
from contextlib import suppress
from typing import IO, Any

_END_RECORD = struct.Struct("<4s8xIIH")  # signature, size and offset of the central directory, comment length
_END_SIGNATURE = b"PK\x05\x06"
_ZIP64_LOCATOR = struct.Struct("<4s4xQ4x")  # signature, offset of the ZIP64 end record
_ZIP64_END_BYTES = 56
_CHUNK_BYTES = 2**18


class OutputStream:
    """Has no `seek` or `tell`, so zipfile counts offsets from 0 and never rewinds, which append mode would ignore."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def write(self, data: Any) -> int:
        count = self.file.write(data)
        while isinstance(self.file, io.RawIOBase) and count < len(data):  # an unbuffered write may be partial
            count += self.file.write(data[count:])
        return len(data)

    def flush(self) -> None:
        if hasattr(self.file, "flush"):
            self.file.flush()


class InputStream(io.IOBase):
    """The next `size` bytes of `file`. A read never allocates more than remains."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.start, self.offset = file, file.tell(), 0
        file.seek(0, os.SEEK_END)
        self.size = file.tell() - self.start
        self.seek(0)

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.offset

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.offset = max(offset + (0, self.offset, self.size)[whence], 0)
        self.file.seek(self.start + min(self.offset, self.size))
        return self.offset

    def read(self, size: int = -1) -> bytes:
        data = self.file.read(max(min(self.size if size < 0 else size, self.size - self.offset), 0))
        self.offset += len(data)
        return data


def open_first_archive(stream: Any) -> zipfile.ZipFile:
    """Open the zip archive at offset 0, and set `stream.size` to its size. zipfile alone would open the last one."""
    stream.seek(-_END_RECORD.size, os.SEEK_END)
    if stream.read(4) == _END_SIGNATURE:
        with suppress(zipfile.BadZipFile):
            archive = zipfile.ZipFile(stream)
            if any(entry.header_offset <= 0 for entry in archive.infolist()):  # no other archive precedes it
                return archive
    stream.size = _find_archive_end(stream)
    return zipfile.ZipFile(stream)


def _find_archive_end(stream: InputStream) -> int:
    """Scan for the end record whose offsets match its position. Those of a nested archive do not."""
    for chunk_offset in range(_ZIP64_LOCATOR.size, stream.size, _CHUNK_BYTES):
        stream.seek(chunk_offset)
        chunk = stream.read(_CHUNK_BYTES + _END_RECORD.size - 1)
        for match in re.finditer(_END_SIGNATURE, chunk[: len(_END_SIGNATURE) - _END_RECORD.size]):
            record_offset = chunk_offset + match.start()
            stream.seek(record_offset - _ZIP64_LOCATOR.size)
            signature, zip64_offset = _ZIP64_LOCATOR.unpack(stream.read(_ZIP64_LOCATOR.size))
            _, size, offset, comment_length = _END_RECORD.unpack(stream.read(_END_RECORD.size))
            is_zip64 = signature == b"PK\x06\x07"
            declared_offset = zip64_offset + _ZIP64_END_BYTES + _ZIP64_LOCATOR.size if is_zip64 else offset + size
            if declared_offset - record_offset in (0, stream.start):  # 0.1.0 counted from the start of the file
                return min(stream.tell() + comment_length, stream.size)
    raise zipfile.BadZipFile("the end of its central directory is missing")
