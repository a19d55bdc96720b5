"""A dataset of image files, with one directory per class."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_cnn.files import PathLike
from tinygrad_cnn.vision.datasets.vision import Callback, VisionDataset
lazy from tinygrad_cnn.vision.image_files import is_high_bit_depth, open_image

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def default_loader(path: str) -> Any:
    """Open an image file as an RGB PIL image."""
    try:
        with open(path, "rb") as file:
            image = open_image(file)
            if is_high_bit_depth(image) and np.asarray(image).max() > 255:
                raise ValueError(
                    f"{path} has {image.mode} pixels above 255, which conversion to RGB would clip. "
                    "Pass loader=decode_image to scale them to 8 bits, or loader=PIL.Image.open to keep them"
                )
            return image.convert("RGB")
    except OSError as error:
        raise OSError(f"cannot read the image {path}: {error}") from error


def _is_hidden_file(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"  # such as .ipynb_checkpoints and ._photo.jpg


def _list_files(directory: str) -> list[str]:
    """Return the paths in torchvision's order: by directory, then by name."""
    files: list[tuple[str, str]] = []
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        subdirectories[:] = [name for name in subdirectories if not _is_hidden_file(name)]
        files += [(parent, name) for name in names if not _is_hidden_file(name)]
    return [os.path.join(parent, name) for parent, name in sorted(files)]


class ImageFolder(VisionDataset):
    """The images in `root/<class>/`. Class indices follow the sorted directory names."""

    def __init__(
        self,
        root: PathLike,
        transform: Callback = None,
        target_transform: Callback = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader = loader
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.extensions = IMG_EXTENSIONS if is_valid_file is None else None
        self.samples = self.imgs = self.make_dataset(
            self.root,
            class_to_idx=self.class_to_idx,
            extensions=self.extensions,
            is_valid_file=is_valid_file,
            allow_empty=allow_empty,
        )
        self.targets = [sample[1] for sample in self.samples]

    @staticmethod
    def make_dataset(
        directory: PathLike,
        class_to_idx: dict[str, int],
        extensions: tuple[str, ...] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> list[tuple[str, int]]:
        """Return the path and class index of each file that has one of `extensions`, or satisfies `is_valid_file`."""
        if (extensions is None) == (is_valid_file is None):
            raise ValueError("make_dataset: pass exactly one of extensions and is_valid_file")
        is_valid_file = is_valid_file or (lambda path: path.lower().endswith(extensions or ()))
        samples = []
        for name, target in sorted(class_to_idx.items()):
            class_directory = os.path.join(os.path.expanduser(directory), name)
            paths = list(filter(is_valid_file, _list_files(class_directory)))
            if not paths and not allow_empty:
                criterion = ", ".join(extensions or ["by is_valid_file"])
                raise FileNotFoundError(f"found no image file ({criterion}) in {class_directory}")
            samples += [(path, target) for path in paths]
        return samples

    def find_classes(self, directory: PathLike) -> tuple[list[str], dict[str, int]]:
        """Return the sorted names of the subdirectories of `directory`, and the index of each."""
        with os.scandir(directory) as entries:
            classes = sorted(entry.name for entry in entries if entry.is_dir() and not _is_hidden_file(entry.name))
        if not classes:
            raise FileNotFoundError(f"found no class directory in {directory}; create one subdirectory per class")
        return classes, {name: index for index, name in enumerate(classes)}

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        path, target = self.samples[index]
        return self._transform_sample(self.loader(path), target)
