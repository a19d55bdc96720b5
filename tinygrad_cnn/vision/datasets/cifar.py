"""CIFAR-10, by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton."""

import contextlib
import gzip
import io
import os
import pickle
import zlib
from pathlib import Path
from typing import Any
lazy import tarfile

import numpy as np

from tinygrad_cnn.serialization.safe_pickle import check_type, read_pickle
from tinygrad_cnn.vision.datasets.download import MAX_BYTES, copy_atomically, download_file
from tinygrad_cnn.vision.datasets.vision import InMemoryDataset


class CIFAR10(InMemoryDataset):
    """60,000 RGB photographs of 32x32 pixels in ten classes. `data` is an array (N, 32, 32, 3)."""

    classes = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
    mirrors = [
        "https://www.cs.toronto.edu/~kriz/",
        "https://huggingface.co/datasets/MIT-OL-AI-D/cifar-10-python/resolve/main/",
    ]
    filename, tgz_md5 = "cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"
    base_folder = "cifar-10-batches-py"
    url: str | None = None  # if set, it replaces `mirrors`
    # torchvision's (name, MD5) pairs. The MD5 is not used, because the archive has its own.
    train_list: list[Any] = [(f"data_batch_{number}", None) for number in range(1, 6)]
    test_list: list[Any] = [("test_batch", None)]
    meta = {"filename": "batches.meta", "key": "label_names"}

    def _get_paths(self, file_list: list[Any]) -> list[Path]:
        return [Path(self.root, self.base_folder, name) for name, _ in file_list]

    def _read_split(self, download: bool) -> tuple[np.ndarray, list[int]]:
        paths = self._get_paths(self.train_list if self.train else self.test_list)
        if download:
            self.download()
        elif not all(path.is_file() for path in paths):
            if not Path(self.root, self.filename).is_file():
                raise RuntimeError(f"Dataset not found in {self.root}. You can use download=True to download it")
            self._extract_archive()
        with contextlib.suppress(FileNotFoundError):
            self.classes = self._read_classes()
        images, labels = zip(*map(_read_batch_file, paths))
        return np.concatenate(images).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), sum(labels, [])

    def _read_classes(self) -> list[str]:
        return _read_dict(Path(self.root, self.base_folder, self.meta["filename"]))[self.meta["key"]]

    def download(self) -> None:
        """If a file is missing or corrupt, extract the archive. If that is missing or corrupt too, download it."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            for path in self._get_paths([*self.train_list, *self.test_list]):
                _read_batch_file(path)
            with contextlib.suppress(FileNotFoundError):
                self._read_classes()
            return
        with contextlib.suppress(FileNotFoundError, RuntimeError):
            return self._extract_archive()
        urls = [self.url] if self.url else [mirror + self.filename for mirror in self.mirrors]
        download_file(urls, Path(self.root, self.filename), {self.tgz_md5})
        self._extract_archive()

    def _extract_archive(self) -> None:
        path = Path(self.root, self.filename)
        # Only these members are extracted, which prevents path traversal.
        names = [self.meta["filename"], *(name for name, _ in [*self.train_list, *self.test_list])]
        expected_names = {f"{self.base_folder}/{name}" for name in names}
        try:
            with tarfile.open(path) as archive:
                if isinstance(archive.fileobj, gzip.GzipFile):
                    archive.fileobj.seek(0, os.SEEK_END)  # verifies the CRC, which tarfile stops short of
                for member in archive:
                    if member.name in expected_names and member.isfile() and member.size <= MAX_BYTES:
                        copy_atomically(archive.extractfile(member), Path(self.root, member.name))
        except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise RuntimeError(f"{path} is truncated or corrupt; download=True replaces it") from error


def _read_dict(path: Path) -> dict[str, Any]:
    try:
        return check_type(read_pickle(io.BytesIO(path.read_bytes())), dict, "the content of the file")
    except pickle.UnpicklingError as error:
        raise ValueError(f"{path}: {error}; download=True replaces a corrupt file") from None


def _read_batch_file(path: Path) -> tuple[np.ndarray, list[int]]:
    batch = _read_dict(path)
    images, labels = batch.get("data"), batch.get("labels", batch.get("fine_labels"))
    if not (isinstance(images, np.ndarray) and isinstance(labels, list) and images.shape == (len(labels), 3072)):
        raise ValueError(f"{path}: expected a dict with 'data' of shape (N, 3072) and N 'labels'")
    return images, labels
