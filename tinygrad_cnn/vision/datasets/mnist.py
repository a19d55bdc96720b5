"""MNIST, which is bundled with the package, and the datasets in its format."""

import contextlib
import gzip
import os
from pathlib import Path
from typing import Any

from tinygrad_cnn import bundled
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.files import PathLike
from tinygrad_cnn.vision import idx
from tinygrad_cnn.vision.datasets.download import copy_atomically, download_file
from tinygrad_cnn.vision.datasets.vision import InMemoryDataset

_DIGIT_NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_FILE_NAMES = [f"{split}-{kind}-ubyte" for split in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]


def read_image_file(path: PathLike) -> Tensor:
    """Read an IDX file of images."""
    return Tensor.wrap(idx.read_idx(path))


def read_label_file(path: PathLike) -> Tensor:
    """Read an IDX file of labels, as int64."""
    return read_image_file(path).long()


def _is_readable(path: Path | None) -> bool:
    with contextlib.suppress(ValueError):
        return path is not None and idx.read_idx(path) is not None
    return False


class MNIST(InMemoryDataset):
    """70,000 handwritten digits of 28x28 pixels. A copy under `root` takes precedence over the bundled one.

    >>> from tinygrad_cnn.vision import datasets, transforms
    >>> image, label = datasets.MNIST("data", train=False, transform=transforms.ToTensor())[0]
    >>> image.shape, label
    (torch.Size([1, 28, 28]), 7)
    """

    classes = [f"{digit} - {name}" for digit, name in enumerate(_DIGIT_NAMES)]
    mirrors: list[str] = []
    resources: list[tuple[str, str]] = []  # each file's name and MD5
    decompressed_md5s: dict[str, str] = {}

    @property
    def raw_folder(self) -> str:
        """The directory of the IDX files: `root/<class name>/raw`."""
        return os.path.join(self.root, type(self).__name__, "raw")

    def _is_bundled(self) -> bool:
        """Return whether `raw_folder` is MNIST's own and has no files. A subclass's directory may hold other data."""
        is_default = not self.resources and Path(self.raw_folder) == Path(self.root, "MNIST", "raw")
        return is_default and not any(idx.find_idx(self.raw_folder, name) for name in _FILE_NAMES)

    def _read_split(self, download: bool) -> tuple[Tensor, Tensor]:
        if download:
            self.download()
        return self._load_data()

    def _load_data(self) -> tuple[Tensor, Tensor]:
        try:
            paths = idx.find_split(bundled.path("data/MNIST") if self._is_bundled() else self.raw_folder, self.train)
            if paths:
                images, labels = idx.read_split(*paths)
                return Tensor.wrap(images), Tensor.wrap(labels)
        except (FileNotFoundError, ValueError) as error:
            error.add_note("download=True replaces a missing or corrupt file")
            raise
        raise RuntimeError(f"Dataset not found in {self.raw_folder}. You can use download=True to download it")

    def download(self) -> None:
        """Replace the missing and corrupt files of `raw_folder`, from `mirrors` or from the bundled MNIST."""
        if self._is_bundled():
            with contextlib.suppress(OSError):  # programs save their own files in `root`
                os.makedirs(self.root, exist_ok=True)
            return
        for name, md5 in self.resources or [(f"{name}.gz", "") for name in _FILE_NAMES]:
            path = Path(self.raw_folder, name)
            if _is_readable(idx.find_idx(self.raw_folder, path.stem.lower())):
                continue
            if self.resources:
                checksums = {md5, self.decompressed_md5s.get(name, md5)}
                download_file([mirror + name for mirror in self.mirrors], path, checksums)
            with gzip.open(path if self.resources else bundled.path(f"data/MNIST/{name}")) as file:
                copy_atomically(file, path.with_suffix(""))  # torchvision reads the decompressed file

    def _get_targets(self, indices: list[int]) -> list[Any]:
        if isinstance(self.targets, Tensor) and self.targets.ndim == 1:
            return self.targets.array[indices].astype(int, copy=False).tolist()
        return [int(target) for target in super()._get_targets(indices)]

    # Deprecated aliases, which tutorials still use.
    train_data = test_data = property(lambda self: self.data)
    train_labels = test_labels = property(lambda self: self.targets)


class FashionMNIST(MNIST):
    """70,000 images of clothes in ten classes, by Zalando Research."""

    classes = [
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ]
    mirrors = [
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    ]
    resources = [
        ("train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
        ("train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"),
        ("t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"),
        ("t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"),
    ]
    decompressed_md5s = {
        "train-images-idx3-ubyte.gz": "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "train-labels-idx1-ubyte.gz": "9018921c3c673c538a1fc5bad174d6f9",
        "t10k-images-idx3-ubyte.gz": "8181f5470baa50b63fa0f6fddb340f0a",
        "t10k-labels-idx1-ubyte.gz": "15d484375f8d13e6eb1aabb0c3f46965",
    }


class KMNIST(MNIST):
    """70,000 cursive Japanese characters in ten classes, by the Center for Open Data in the Humanities."""

    classes = ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]
    mirrors = ["http://codh.rois.ac.jp/kmnist/dataset/kmnist/"]
    resources = [
        ("train-images-idx3-ubyte.gz", "bdb82020997e1d708af4cf47b453dcf7"),
        ("train-labels-idx1-ubyte.gz", "e144d726b3acfaa3e44228e80efcd344"),
        ("t10k-images-idx3-ubyte.gz", "5c965bf0a639b31b8f53240b1b52f4d7"),
        ("t10k-labels-idx1-ubyte.gz", "7320c461ea6c1c855c0b718fb2a4b134"),
    ]
