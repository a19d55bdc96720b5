"""Checkpoints written by either library load in the other."""

import io
import pickle

import numpy as np
import pytest

import tinygrad_cnn as ours

torch = pytest.importorskip("torch")
BOTH_DIRECTIONS = pytest.mark.parametrize(
    "writer, reader", [(ours, torch), (torch, ours)], ids=["to_pytorch", "from_pytorch"]
)


def transfer_object(obj, writer, reader, **options):
    file = io.BytesIO()
    writer.save(obj, file, **options)
    file.seek(0)
    return reader.load(file, weights_only=True)


def create_nested_values(lib):
    base = lib.arange(24.0).view(2, 3, 4)
    dtypes = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
    return {
        "views": [base, base.permute(2, 0, 1), base[1, :, ::2], base[0, 0, 1], base[0, :1].expand(5, 4)],
        "dtypes": [lib.arange(3).to(getattr(lib, name)) for name in dtypes],
        "edge_cases": [lib.zeros(0, 3), lib.tensor(7), lib.ones(2, 3).t(), lib.ones(2, requires_grad=True)],
        "parameters": [lib.nn.Parameter(lib.ones(2)), lib.nn.Parameter(lib.ones(1), requires_grad=False)],
        "builtins": {"epoch": 3, 0: (None, 0.5, "é", {1}, b"a", lib.int64, lib.Size([2]), lib.device("cpu"))},
    }


@BOTH_DIRECTIONS
def test_nested_values_transfer(writer, reader):
    result = transfer_object(create_nested_values(writer), writer, reader)
    assert repr(result) == repr(create_nested_values(reader))
    result["views"][3].fill_(-1)
    assert result["views"][1][1, 0, 0] == -1


def test_pytorch_loads_our_legacy_format():
    file = io.BytesIO()
    ours.save(create_nested_values(ours), file, _use_new_zipfile_serialization=False)
    result = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert repr(result) == repr(create_nested_values(torch))


@pytest.mark.parametrize("writer, reader, is_zip", [(torch, ours, True), (torch, ours, False), (ours, torch, False)])
def test_consecutive_checkpoints_transfer(writer, reader, is_zip):
    file = io.BytesIO()
    for value in range(3):
        writer.save(writer.tensor([value]), file, _use_new_zipfile_serialization=is_zip)
    file.seek(0)
    assert [reader.load(file, weights_only=reader is ours).item() for _ in range(3)] == [0, 1, 2]


@pytest.mark.parametrize("is_zip, protocol", [(False, 2), (False, 4), (True, 4)])
def test_legacy_format_and_protocol_4_load(is_zip, protocol):
    options = {"_use_new_zipfile_serialization": is_zip, "pickle_protocol": protocol}
    assert repr(transfer_object(create_nested_values(torch), torch, ours, **options)) == repr(
        create_nested_values(ours)
    )


def test_bfloat16_loads_as_float32_and_numpy_scalars_save_as_python_numbers():
    assert transfer_object(torch.tensor([1.5, -3], dtype=torch.bfloat16), torch, ours).tolist() == [1.5, -3]
    assert transfer_object({"accuracy": np.float64(0.5)}, ours, torch) == {"accuracy": 0.5}
    assert transfer_object({"accuracy": np.float64(0.5)}, torch, ours) == {"accuracy": 0.5}


@BOTH_DIRECTIONS
def test_tensor_attributes_transfer(writer, reader):
    tensors = [writer.ones(2), writer.nn.Parameter(writer.zeros(1))]
    for index, tensor in enumerate(tensors):
        tensor.group = index
    assert [(t.tolist(), t.group) for t in transfer_object(tensors, writer, reader)] == [([1, 1], 0), ([0], 1)]


def test_buffer_version_and_missing_checksums_load(request):
    request.addfinalizer(lambda: torch.serialization.set_crc32_options(True))
    torch.serialization.set_crc32_options(False)
    buffer, version = transfer_object([torch.nn.Buffer(torch.ones(2)), torch.__version__], torch, ours)
    assert (buffer.tolist(), version) == ([1, 1], str(torch.__version__))


def test_pytorch_maps_our_storages_at_aligned_addresses(tmp_path):
    ours.save([ours.ones(3).byte(), ours.arange(5.0)], tmp_path / "tensors.pth")
    tensors = torch.load(tmp_path / "tensors.pth", mmap=True)
    assert [(t.tolist(), t.data_ptr() % 64) for t in tensors] == [([1, 1, 1], 0), ([0, 1, 2, 3, 4], 0)]


@pytest.mark.parametrize("dtype", ["uint16", "float8_e4m3fn", "complex64"])
def test_unsupported_dtype_is_named(dtype):
    with pytest.raises(pickle.UnpicklingError, match=f"{dtype[:6]}.*does not support"):
        transfer_object(torch.ones(1).to(getattr(torch, dtype)), torch, ours)


def test_pickled_pytorch_model_error_suggests_state_dict(tmp_path):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "model.pth")
    for trusted in (False, True):
        with pytest.raises(pickle.UnpicklingError, match=r"state_dict\(\)"):
            ours.load(tmp_path / "model.pth", weights_only=not trusted)


@BOTH_DIRECTIONS
@pytest.mark.parametrize("optimizer_name", ["SGD", "Adam", "AdamW", "RMSprop", "Adadelta", "Adagrad"])
def test_training_resumes_in_the_other_library(writer, reader, optimizer_name):
    images = np.random.default_rng(0).standard_normal((4, 2, 5, 5), np.float32)

    def build_components(lib):
        nn = lib.nn
        model = nn.Sequential(nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(27, 2))
        options = {"momentum": 0.9} if optimizer_name == "SGD" else {}
        optimizer = getattr(lib.optim, optimizer_name)(model.parameters(), lr=0.01, **options)
        return model, optimizer, lib.optim.lr_scheduler.StepLR(optimizer, 2)

    def train(lib, model, optimizer, scheduler):
        for _ in range(3):
            optimizer.zero_grad()
            lib.nn.functional.cross_entropy(model(lib.tensor(images)), lib.tensor([0, 1, 1, 0])).backward()
            optimizer.step()
            scheduler.step()
        return model.eval()(lib.tensor(images)).detach().numpy(), model.train()

    writer.manual_seed(0)
    first, second = build_components(writer), build_components(reader)
    train(writer, *first)
    for component, state in zip(
        second, transfer_object([component.state_dict() for component in first], writer, reader)
    ):
        component.load_state_dict(state)
    np.testing.assert_allclose(train(reader, *second)[0], train(writer, *first)[0], atol=1e-4)


@BOTH_DIRECTIONS
@pytest.mark.parametrize(
    "name, arguments",
    [
        ("StepLR", [2]),
        ("MultiStepLR", [[2, 5]]),
        ("ExponentialLR", [0.9]),
        ("CosineAnnealingLR", [9]),
        ("LambdaLR", [lambda epoch: 1 / (1 + epoch)]),
        ("OneCycleLR", [0.5, 12]),
        ("ReduceLROnPlateau", ["min", 0.5, 1]),
    ],
)
def test_scheduler_resumes_in_the_other_library(writer, reader, name, arguments):
    def build_components(lib):
        sgd = lib.optim.SGD([lib.zeros(1, requires_grad=True)], lr=0.1, momentum=0.9)
        return sgd, getattr(lib.optim.lr_scheduler, name)(sgd, *arguments)

    def collect_learning_rates(sgd, scheduler):
        for _ in range(4):
            sgd.step()
            scheduler.step(*[1.0] * (name == "ReduceLROnPlateau"))
            yield sgd.param_groups[0]["lr"]

    first, second = build_components(writer), build_components(reader)
    list(collect_learning_rates(*first))
    for component, state in zip(
        second, transfer_object([component.state_dict() for component in first], writer, reader)
    ):
        component.load_state_dict(state)
    assert list(collect_learning_rates(*second)) == pytest.approx(list(collect_learning_rates(*first)))
