import matplotlib
import pytest

from tinygrad_cnn import backends

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def reference_backend():
    with backends.use("reference"):
        yield
