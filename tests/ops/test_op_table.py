"""Every op's first and second derivatives against central finite differences."""

import inspect

import pytest
from support.budget import scale_example_count
from support.op_table import GPU_TABLE, NAMESPACES, NO_GRADIENT, TABLE, get_op, get_op_and_strategy

from tinygrad_cnn import testing
from tinygrad_cnn.ops.tensor_attributes import TensorAttributes

EXAMPLES = 10
CORE = {"conv2d", "max_pool2d", "matmul", "linear", "batch_norm", "cross_entropy", "__getitem__", "__setitem__"}


def get_example_count(key):
    return scale_example_count(EXAMPLES * (3 if key.partition(":")[0] in CORE else 1))


@pytest.mark.parametrize("key", TABLE)
def test_gradients(key, device, request):
    is_fake_gpu = "fake_gpu" in request.fixturenames  # its numbers are NumPy's, which the other run checks
    testing.check_op(
        *get_op_and_strategy(key),
        examples=scale_example_count(3) if is_fake_gpu else get_example_count(key),
        device=device,
    )


@pytest.mark.parametrize("key", GPU_TABLE)
def test_gradients_across_devices(key, cuda):
    testing.check_op(*get_op_and_strategy(key), examples=get_example_count(key))


def test_no_op_is_missing_from_the_table():
    """An alias or an in-place form counts as the op that it wraps."""
    listed = {key.partition(":")[0] for key in TABLE} | set(NO_GRADIENT)
    covered = {inspect.unwrap(getattr(space, name, None)) for space in NAMESPACES for name in listed & set(dir(space))}
    missing = {
        name
        for space in NAMESPACES
        for name in dir(space)
        if not name.startswith("_")
        and inspect.isfunction(op := getattr(space, name, None))
        and inspect.unwrap(op).__module__.startswith(("tinygrad_cnn.ops", "tinygrad_cnn.nn.functional"))
        and name not in vars(TensorAttributes)
        and inspect.unwrap(op) not in covered
    }
    assert not missing, f"add these to tests/support/op_table.py: {sorted(missing)}"
    assert all(map(get_op, listed))
