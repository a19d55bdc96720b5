"""The fixtures of tests/serialization/test_migration.py.

To regenerate them, run this file with a checkout of commit 43c2a0b (version 0.1.0) on PYTHONPATH. It uses only the
public API, so that both versions can import it.
"""

import contextlib
import importlib.util
import inspect
import io
import operator
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np

import tinygrad_cnn as torch
from tinygrad_cnn import distributions, models, nn, optim
from tinygrad_cnn.nn import functional as F
from tinygrad_cnn.optim import lr_scheduler
from tinygrad_cnn.utils import data
from tinygrad_cnn.vision import transforms as T

DIRECTORY = Path(__file__).parent
NAMESPACES = """
Tensor return_types amp autograd cuda distributions linalg models nn nn.functional nn.init nn.parallel nn.utils optim
optim.lr_scheduler utils.data vision.datasets vision.io vision.transforms vision.transforms.functional vision.utils
"""
INCIDENTAL_IMPORTS = {"nn.utils.cat", "nn.utils.stack"}


def create_input(*shape):
    return torch.tensor(np.random.default_rng(0).random(shape, np.float32))


def create_training_components():
    model = nn.Sequential(nn.Linear(3, 2, bias=False), nn.BatchNorm1d(2))
    optimizer = optim.Adam(model.parameters(), lr=0.1)
    return model, optimizer, lr_scheduler.StepLR(optimizer, 3)


def train_model(model, optimizer, scheduler):
    for _ in range(2):
        optimizer.zero_grad()
        (model(create_input(4, 3)) ** 3).sum().backward()
        optimizer.step()
        scheduler.step()
    return [value.tolist() for value in model.state_dict().values()]


def step_optimizer(optimizer):
    (parameter,) = optimizer.param_groups[0]["params"]
    for _ in range(2):
        parameter.grad = parameter.detach() ** 2
        optimizer.step()
    return parameter.tolist()


def step_scheduler(scheduler):
    learning_rates = []
    for _ in range(3):
        scheduler.optimizer.step()
        scheduler.step(*[1.0] * isinstance(scheduler, lr_scheduler.ReduceLROnPlateau))
        learning_rates.append(scheduler.optimizer.param_groups[0]["lr"])
    return learning_rates


def apply_module(module, *shapes):
    output = module.eval()(*(create_input(*shape) for shape in shapes))
    return (output[0] if isinstance(output, tuple) else output).tolist()


def apply_transform(transform):
    torch.manual_seed(0)
    return transform((create_input(6, 6, 3) * 255).byte().numpy()).tolist()


def create_optimizer(optimizer_class=optim.SGD, **options):
    return optimizer_class([nn.Parameter(create_input(2))], lr=0.1, **options)


def create_model_with_functions():
    model = nn.Linear(2, 2)
    model.functions = [F.relu, torch.exp, torch.Tensor.sigmoid]
    model.tensor_type = torch.FloatTensor
    return model


def apply_model_with_functions(model):
    output = model(create_input(3, 2).double().type(model.tensor_type))
    return [function(output).tolist() for function in model.functions]


def create_sequential_scheduler():
    optimizer = create_optimizer()
    schedulers = [lr_scheduler.LinearLR(optimizer), lr_scheduler.ExponentialLR(optimizer, 0.5)]
    return lr_scheduler.SequentialLR(optimizer, schedulers, [4])


def create_transform():
    pil_steps = [T.ToPILImage(), T.Resize(8), T.Pad(1), T.RandomCrop(9), T.CenterCrop(8), T.ColorJitter(0.2)]
    random_steps = [T.RandomRotation(9), T.RandomAffine(5), T.RandomHorizontalFlip(), T.RandomVerticalFlip()]
    wrappers = [T.RandomApply([T.RandomInvert()]), T.RandomChoice([T.Grayscale()])]
    tensor_steps = [T.ToTensor(), T.RandomResizedCrop(3), T.RandomErasing(), T.Normalize([0.5], [2])]
    return T.Compose(
        [*pil_steps, *random_steps, *wrappers, *tensor_steps, T.ToDtype(torch.float64), T.Lambda(torch.flatten)]
    )


def create_loader():
    dataset = data.Subset(data.TensorDataset(torch.arange(6)), [5, 3, 1]) + data.TensorDataset(torch.arange(3))
    return data.DataLoader(dataset, 2, shuffle=True, generator=torch.Generator().manual_seed(1))


def _create_module_case(create, *shapes):
    return create, lambda module: apply_module(module, *shapes)


def _create_optimizer_case(name, **options):
    return lambda: create_optimizer(getattr(optim, name), **options), step_optimizer


def _create_scheduler_case(name, *args):
    return lambda: getattr(lr_scheduler, name)(create_optimizer(momentum=0.9), *args), step_scheduler


# For each object, a function that creates it, and one that computes numbers from it.
CASES = {
    "convolutional": _create_module_case(
        lambda: nn.Sequential(
            *(nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout()),
            *(nn.ConvTranspose2d(2, 2, 2), nn.GroupNorm(1, 2), nn.PReLU(), nn.Upsample(scale_factor=2)),
            *(nn.ZeroPad2d(1), nn.AvgPool2d(2), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(2, 2), nn.Softmax(1)),
        ),
        (2, 1, 4, 4),
    ),
    "LSTM": _create_module_case(lambda: nn.LSTM(2, 2), (3, 1, 2)),
    "transformer": _create_module_case(lambda: nn.TransformerEncoderLayer(4, 2, 4), (3, 1, 4)),
    "spectral_norm": _create_module_case(lambda: nn.utils.spectral_norm(nn.Linear(2, 2)), (3, 2)),
    "loss": _create_module_case(lambda: nn.CrossEntropyLoss(torch.tensor([1.0, 2.0])), (3, 2), (3, 2)),
    "built-in model": _create_module_case(lambda: models.BPNetwork(2, 3, 1), (2, 2)),
    "function attributes": (create_model_with_functions, apply_model_with_functions),
    "SGD": _create_optimizer_case("SGD", momentum=0.9),
    **{name: _create_optimizer_case(name) for name in ("Adam", "AdamW", "Adamax", "Adadelta", "Adagrad", "RMSprop")},
    "StepLR": _create_scheduler_case("StepLR", 2),
    "MultiStepLR": _create_scheduler_case("MultiStepLR", [4]),
    "ConstantLR": _create_scheduler_case("ConstantLR"),
    "LambdaLR": _create_scheduler_case("LambdaLR", float),
    "CosineAnnealingLR": _create_scheduler_case("CosineAnnealingLR", 9),
    "CosineAnnealingWarmRestarts": _create_scheduler_case("CosineAnnealingWarmRestarts", 4),
    "CyclicLR": _create_scheduler_case("CyclicLR", 0.1, 0.5, 2),
    "OneCycleLR": _create_scheduler_case("OneCycleLR", 0.5, 12),
    "ReduceLROnPlateau": _create_scheduler_case("ReduceLROnPlateau", "min", 0.5, 1),
    "SequentialLR": (create_sequential_scheduler, step_scheduler),
    "transforms": (create_transform, apply_transform),
    "DataLoader": (create_loader, lambda loader: [batch.tolist() for (batch,) in loader]),
    "Generator": (lambda: torch.Generator().manual_seed(3), lambda rng: torch.rand(3, generator=rng).tolist()),
    "GradScaler": (lambda: torch.GradScaler(enabled=False), lambda scaler: scaler.scale(torch.ones(1)).tolist()),
    "Normal": (lambda: distributions.Normal(0.5, 2), lambda normal: normal.log_prob(create_input(2)).tolist()),
    "max": (lambda: create_input(2, 3).max(1), lambda result: [result.values.tolist(), result.indices.tolist()]),
    "topk": (lambda: create_input(3).topk(2), lambda result: [result.values.tolist(), result.indices.tolist()]),
}


def _find_public_globals():
    """Return each picklable callable that the manual names, keyed by its first public path."""
    pages = Path(torch.__file__).parents[1].glob("docs/*.md")
    documented_names = set(re.findall(r"`(\w+)`", "".join(page.read_text(encoding="utf-8") for page in pages)))
    paths = {}
    for prefix in ["", *(f"{namespace}." for namespace in NAMESPACES.split())]:
        namespace = operator.attrgetter(prefix[:-1])(torch) if prefix else torch
        for name in sorted(documented_names.intersection(dir(namespace))):
            value = getattr(namespace, name, None)
            if callable(value) and not inspect.ismethod(value):
                with contextlib.suppress(pickle.PicklingError):
                    pickle.dumps(value, 2)
                    paths.setdefault(value, prefix + name)
    return {path: value for value, path in paths.items() if path not in INCIDENTAL_IMPORTS}


def _save_to_bytes(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def _write_compressed(name, value):
    with (
        zipfile.ZipFile(io.BytesIO(_save_to_bytes(value))) as source,
        zipfile.ZipFile(DIRECTORY / name, "w", zipfile.ZIP_DEFLATED) as target,
    ):
        for record in source.namelist():
            target.writestr(record, source.read(record))


def write_fixtures():
    assert importlib.util.find_spec("tinygrad_cnn.spellings"), "PYTHONPATH must name the released checkout"
    torch.manual_seed(0)
    components = create_training_components()
    train_model(*components)
    states = torch.load(io.BytesIO(_save_to_bytes([component.state_dict() for component in components])))
    checkpoint = {"states": states, "rng_state": torch.get_rng_state(), "expected_random": torch.rand(3).tolist()}
    torch.save({**checkpoint, "expected_weights": train_model(*components)}, DIRECTORY / "states.pth")

    objects = {}
    for name, (create, evaluate) in CASES.items():
        value = create()
        evaluate(value)  # so that optimizers and schedulers have state
        objects[name] = torch.tensor(np.frombuffer(_save_to_bytes(value), np.uint8)), evaluate(value)
    _write_compressed("objects.pth", objects)
    _write_compressed("globals.pth", _find_public_globals())


if __name__ == "__main__":
    write_fixtures()
