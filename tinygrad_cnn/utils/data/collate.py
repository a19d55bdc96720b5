"""Collates a list of samples into a batch."""

import copy
from collections.abc import Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.creation import as_tensor, from_numpy
from tinygrad_cnn.ops.shape import stack


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack tensors, arrays and numbers along a new first dimension, recursing into sequences and mappings."""
    first = batch[0]
    if isinstance(first, Tensor):
        try:
            return stack(list(batch))
        except RuntimeError:
            _check_equal_sizes([tuple(sample.shape) for sample in batch], "shape")
            raise
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, np.ndarray | np.number | np.bool_ | int | float):
        if isinstance(first, np.ndarray):
            _check_equal_sizes([np.shape(sample) for sample in batch], "shape")
        array = np.array(batch)
        if array.dtype != np.asarray(first).dtype and array.dtype.kind == "f":  # NumPy would promote to float64
            return stack([as_tensor(sample) for sample in batch])
        return from_numpy(array)
    if isinstance(first, Mapping):
        return _rebuild_container(first, {key: default_collate([sample[key] for sample in batch]) for key in first})
    if isinstance(first, Sequence):
        _check_equal_sizes([len(sample) for sample in batch], "length")
        return _rebuild_container(first, [default_collate(field) for field in zip(*batch)])
    is_pil_image = type(first).__module__.startswith("PIL.")
    raise TypeError(
        "default_collate: batch must contain tensors, numpy arrays, numbers, dicts or lists; "
        f"found {type(first)}" + (". Pass transform=transforms.ToTensor() to the dataset" if is_pil_image else "")
    )


def _rebuild_container(original: Any, values: Any) -> Any:
    """Return the dict or list `values` in the class of `original`, if it can hold them. A plain tuple gives a list."""
    if isinstance(original, tuple):
        return original._make(values) if hasattr(original, "_make") else values
    try:
        if not isinstance(original, MutableMapping | MutableSequence):
            return type(original)(values)
        container: Any = copy.copy(original)  # keeps attributes, whatever the signature of the constructor
        for key, value in values.items() if isinstance(values, dict) else enumerate(values):
            container[key] = value
        return container
    except TypeError:
        return values


def _check_equal_sizes(sizes: list[Any], quantity: str) -> None:
    for index, size in enumerate(sizes):
        if size != sizes[0]:
            raise RuntimeError(
                f"each sample of a batch must be of equal size, but sample 0 has {quantity} {sizes[0]} and "
                f"sample {index} has {size}. Resize them, or pass a collate_fn to DataLoader"
            )


def default_convert(sample: Any) -> Any:
    """Convert the arrays in `sample` to tensors. This is the `collate_fn` for `batch_size=None`."""
    if isinstance(sample, np.ndarray | np.generic) and sample.dtype.kind in "biuf":
        return from_numpy(np.asarray(sample))
    if isinstance(sample, Mapping):
        return _rebuild_container(sample, {key: default_convert(value) for key, value in sample.items()})
    if isinstance(sample, Sequence) and not isinstance(sample, str | bytes):
        return _rebuild_container(sample, [default_convert(field) for field in sample])
    return sample
