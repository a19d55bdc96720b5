"""The core needs nothing but NumPy, and it is the code that the package runs."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.small_data import load_mnist_test_set

import tinygrad_cnn as torch
from tinygrad_cnn import core, models, nn
from tinygrad_cnn.autograd.observers import get_backward_code
from tinygrad_cnn.core.engine import sort_topologically

CORE_DIRECTORY = Path(core.__file__).parent
MAX_LINE_COUNT = 1800

PREAMBLE = """
import copy
import sys

class ImportBlocker:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] not in {*sys.stdlib_module_names, "numpy", "minigrad"}:
            raise ImportError(name)

sys.meta_path.insert(0, ImportBlocker())
import numpy as np
import minigrad as mg
"""

TRAIN_CNN9 = """
images, labels = np.load("images.npy"), np.load("labels.npy")
mg.manual_seed(0)
model = mg.Sequential(
    mg.Conv2d(1, 32, 5, bias=False), mg.BatchNorm2d(32), mg.ReLU(), mg.MaxPool2d(2),
    mg.Conv2d(32, 64, 5, bias=False), mg.BatchNorm2d(64), mg.ReLU(), mg.MaxPool2d(2),
    mg.Flatten(), mg.Linear(1024, 512), mg.ReLU(), mg.Dropout(0.3), mg.Linear(512, 10),
)
optimizer = mg.Adam(model.parameters())
for start in range(0, 1600, 32):
    batch = slice(start, start + 32)
    optimizer.zero_grad()
    mg.cross_entropy(model(mg.tensor(images[batch])), mg.tensor(labels[batch])).backward()
    optimizer.step()
with mg.no_grad():
    print((model.eval()(mg.tensor(images[1600:])).array.argmax(1) == labels[1600:]).mean())
"""

CHECK_GRADIENTS = """
generator = np.random.default_rng(0)
arrays = [generator.normal(size=shape) for shape in [(3, 2, 6, 6), (3, 2, 3, 3), (3,), (3,), (4, 3), (4, 4)]]

def compute_loss(x, filters, bias, scale, weight, matrix):
    mg.manual_seed(0)
    hidden = mg.batch_norm(mg.conv2d(x, filters, bias, 2, 1), None, None, scale, bias, True)
    hidden = mg.max_pool2d(mg.relu(hidden), 3).reshape((3, 3))
    logits = mg.linear(mg.dropout(hidden, 0.2), weight) @ matrix.mT
    return mg.cross_entropy(logits, mg.tensor([0, 3, 1])) + (-(1 - logits) ** 2 / (2 + logits.exp())).mean()

def compute_gradient_norm(*leaves):
    compute_loss(*leaves).backward(create_graph=True)
    grads = [leaf.grad for leaf in leaves]
    for leaf in leaves:
        leaf.grad = None
    return sum((grad * grad).sum() for grad in grads)

for function in (compute_loss, compute_gradient_norm):
    leaves = [mg.tensor(array, requires_grad=True) for array in arrays]
    function(*leaves).backward()
    directions = [generator.normal(size=array.shape) for array in arrays]
    low, high = (
        function(*[mg.tensor(array + step * direction, True) for array, direction in zip(arrays, directions)]).item()
        for step in (-1e-6, 1e-6)
    )
    print((high - low) / 2e-6, sum((leaf.grad.array * direction).sum() for leaf, direction in zip(leaves, directions)))
"""

COPY_AND_DESCEND = """
original = mg.Linear(1, 1, bias=False)
layer = copy.deepcopy(original)
optimizer = mg.SGD(layer.parameters(), lr=0.1, momentum=0.5)
for _ in range(60):
    optimizer.zero_grad()
    ((layer(mg.tensor([[1.0]])) - 3) ** 2).sum().backward()
    optimizer.step()
print(layer.weight.item(), int(original.weight.grad is None))
"""

DESCEND_MANUALLY = """
layer = mg.Linear(1, 1, bias=False)
for _ in range(60):
    ((np.ones((1, 1), np.float32) * layer(mg.tensor([[1.0]])) - 3) ** 2).sum().backward()
    with mg.no_grad():
        for parameter in layer.parameters():
            parameter -= 0.1 * parameter.grad
            parameter.grad = None
total = first = mg.tensor(1.0, requires_grad=True)
total += first
total.backward()
print(layer.weight.item(), first.item(), first.grad.item(), int(bool(mg.tensor(0.0))))
"""

INVALID_CALLS = {
    "mg.Sequential(mg.relu)": "must be a Module instance",
    "mg.Sequential(mg.ReLU)": "must be a Module instance",
    "mg.tensor(mg.tensor(1.0))": "data must hold numbers",
    "mg.cross_entropy(logits, mg.tensor([0.0, 1.0, 2.0]))": "3 integer labels in [0, 3)",
    "mg.cross_entropy(logits, mg.tensor([[0], [1], [2]]))": "3 integer labels in [0, 3)",
    "mg.cross_entropy(logits, mg.tensor([0, 1, 3]))": "3 integer labels in [0, 3)",
    "mg.cross_entropy(logits, mg.tensor([0, 1, 2]), 'avg')": "avg",
    "mg.max_pool2d(logits, 2)": "(batch, channels, height, width)",
    "mg.Linear(3, 2)(mg.tensor(np.ones((1, 3))))": "Create the input as float32",
}


@pytest.fixture
def run_with_copy(tmp_path):
    """Return a function that runs a program with a copy of the core named `minigrad`, and parses its output."""
    shutil.copytree(CORE_DIRECTORY, tmp_path / "minigrad", ignore=shutil.ignore_patterns("__pycache__"))

    def run(program):
        command = [sys.executable, "-W", "error", "-c", PREAMBLE + program]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return list(map(float, result.stdout.split()))

    return run


def test_a_copy_of_the_core_trains_cnn9(run_with_copy, tmp_path):
    images, labels = load_mnist_test_set()
    np.save(tmp_path / "images.npy", (images[:2000, None] / 255).astype(np.float32))
    np.save(tmp_path / "labels.npy", labels[:2000])
    assert run_with_copy(TRAIN_CNN9)[0] > 0.9


def test_a_copy_of_the_core_matches_finite_differences_to_second_order(run_with_copy):
    first_expected, first_actual, second_expected, second_actual = run_with_copy(CHECK_GRADIENTS)
    assert first_actual == pytest.approx(first_expected, rel=1e-6)
    assert second_actual == pytest.approx(second_expected, rel=1e-5)


def test_a_deep_copy_of_a_core_module_trains_without_affecting_the_original(run_with_copy):
    assert run_with_copy(COPY_AND_DESCEND) == pytest.approx([3, 1], abs=1e-4)


def test_augmented_assignment_updates_a_parameter_under_no_grad_and_is_differentiable_otherwise(run_with_copy):
    assert run_with_copy(DESCEND_MANUALLY) == pytest.approx([3, 1, 2, 0], abs=1e-4)


def test_a_copy_of_the_core_rejects_invalid_arguments(run_with_copy):
    program = f"""
logits = mg.tensor(np.eye(3))
for expression, expected_message in {INVALID_CALLS}.items():
    try:
        eval(expression)
    except Exception as error:
        print(int(expected_message in str(error)))
"""
    assert run_with_copy(program) == [1] * len(INVALID_CALLS)


@pytest.mark.parametrize("label_smoothing", [0, 0.1])
def test_every_closure_of_cnn9_is_the_cores(label_smoothing):
    logits = models.CNN9()(torch.randn(2, 1, 28, 28))
    loss = nn.functional.cross_entropy(logits, torch.arange(2), label_smoothing=label_smoothing)
    nodes = [node for node in sort_topologically([loss.grad_fn]) if node.next_edges]
    assert {node.op for node in nodes} >= {"conv2d", "batch_norm", "relu", "max_pool2d", "dropout", "cross_entropy"}
    assert {Path(get_backward_code(node).co_filename).parent for node in nodes} == {CORE_DIRECTORY}


def test_there_is_one_tensor_class_and_one_module_class():
    assert (torch.Tensor, nn.Module, nn.Parameter) == (core.Tensor, core.Module, core.Parameter)


def test_the_core_is_short():
    line_count = sum(path.read_bytes().count(b"\n") for path in CORE_DIRECTORY.glob("*.py*"))
    assert 0 < line_count <= MAX_LINE_COUNT
