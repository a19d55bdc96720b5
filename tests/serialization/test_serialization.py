import collections
import gzip
import io
import json
import os
import pickle
import types
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.budget import set_example_count
from support.fuzzing import call_with_limits, corrupted_bytes

import tinygrad_cnn as torch
from tinygrad_cnn import nn
from tinygrad_cnn.compat.torch_version import TorchVersion
from tinygrad_cnn.serialization import reader, streams
from tinygrad_cnn.training import load_model


class Call:
    """Pickles as a call."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


class TaggedTensor(torch.Tensor):
    pass


def save_to_bytes(obj, **options):
    file = io.BytesIO()
    torch.save(obj, file, **options)
    return file.getvalue()


def load_from_bytes(content, **options):
    return torch.load(io.BytesIO(content), **options)


def replace_record(content, name, transform, compression=zipfile.ZIP_STORED):
    """Apply `transform` to the record `name`, and recompute the checksums."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(file, "w", compression) as target:
        for path in source.namelist():
            target.writestr(path, transform(source.read(path)) if path.endswith(name) else source.read(path))
    return file.getvalue()


def create_checkpoint(pickled):
    return replace_record(save_to_bytes(torch.zeros(6)), "data.pkl", lambda _: pickled)


def get_load_error(content):
    error = call_with_limits(lambda: load_from_bytes(content), pickle.UnpicklingError)
    assert isinstance(error, pickle.UnpicklingError)
    return str(error)


def create_nested_values():
    weight = torch.arange(6.0).view(2, 3)
    weight.label = "weight"
    return {
        "views": [weight, weight.t(), weight[1, 1:]],
        "parameter": nn.Parameter(torch.ones(2)),
        "dtypes": (torch.tensor(3), torch.tensor([True]), torch.zeros(0, 2), torch.ones(1).half()),
        "builtins": [None, 1.5, 2**70, "é", b"\xff", {1, 2}, collections.Counter([3, 3]), 1j, bytearray(b"a")],
        (1, "key"): [torch.float64, torch.Size([2, 3]), torch.device("cpu")],
        "array": np.arange(6, dtype=np.int16).reshape(2, 3).T,
    }


def test_nested_values_round_trip():
    assert repr(load_from_bytes(save_to_bytes(create_nested_values()))) == repr(create_nested_values())


def test_views_share_memory_and_a_single_slice_is_saved_without_its_base():
    weight, _, row_slice = load_from_bytes(save_to_bytes(create_nested_values()))["views"]
    row_slice.zero_()
    assert weight.tolist() == [[0, 1, 2], [3, 0, 0]]
    assert len(save_to_bytes(torch.zeros(10_000)[:2])) == len(save_to_bytes(torch.zeros(2)))


def test_parameter_shares_memory_with_its_saved_view():
    parameter = nn.Parameter(torch.arange(4.0))
    parameter, view = load_from_bytes(save_to_bytes([parameter, parameter.detach()[2:]]))
    view.zero_()
    assert parameter.requires_grad and parameter.tolist() == [0, 1, 0, 0]


def test_loaded_views_share_a_version_counter():
    weight, _, row_slice = load_from_bytes(save_to_bytes(create_nested_values()))["views"]
    loss = (weight * torch.ones(2, 3, requires_grad=True)).sum()
    row_slice.zero_()
    with pytest.raises(RuntimeError, match="in.?place"):
        loss.backward()


def test_training_resumes_exactly(tmp_path):
    def build_components():
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
        adam = torch.optim.Adam(model.parameters())
        return model, adam, torch.optim.lr_scheduler.MultiStepLR(adam, [2])

    def train(model, adam, scheduler):
        for _ in range(2):
            adam.zero_grad()
            (model(torch.eye(3)) ** 3).sum().backward()
            adam.step()
            scheduler.step()
        return model[0].weight

    first, second = build_components(), build_components()
    train(*first)
    torch.save([component.state_dict() for component in first], tmp_path / "run.pth")
    for component, state in zip(second, torch.load(tmp_path / "run.pth", map_location="cpu")):
        component.load_state_dict(state)
    assert torch.equal(train(*first), train(*second))


@pytest.mark.parametrize("map_location", [None, "cpu", {"cuda:7": "cpu"}, lambda storage, location: storage])
def test_a_checkpoint_from_a_missing_gpu_loads_on_the_cpu(map_location):
    content = replace_record(
        save_to_bytes(torch.ones(2)), "data.pkl", lambda p: p.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:7")
    )
    assert load_from_bytes(content, map_location=map_location).numpy().tolist() == [1, 1]


def test_pickled_model_requires_weights_only_false():
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    assert "weights_only=False" in get_load_error(save_to_bytes(model))
    assert torch.equal(load_from_bytes(save_to_bytes(model), weights_only=False)(torch.ones(2)), model(torch.ones(2)))


def test_code_in_a_file_is_not_executed(tmp_path):
    assert "mkdir" in get_load_error(save_to_bytes(Call(os.mkdir, str(tmp_path / "created"))))
    assert os.listdir(tmp_path) == []


def test_failed_save_preserves_the_existing_file(tmp_path):
    torch.save(1, tmp_path / "model.pth")
    with pytest.raises(TypeError):
        torch.save([torch.ones(2), (n for n in ())], tmp_path / "model.pth")
    assert torch.load(tmp_path / "model.pth") == 1 and os.listdir(tmp_path) == ["model.pth"]


def encode_safetensors(dtype, data):
    header = json.dumps({"weight": {"dtype": dtype, "shape": [1, 2], "data_offsets": [0, len(data)]}}).encode()
    return len(header).to_bytes(8, "little") + header + data


@pytest.mark.parametrize("dtype, data", [("F32", np.float32([1.5, -2]).tobytes()), ("BF16", b"\xc0\x3f\x00\xc0")])
def test_safetensors_content_loads(dtype, data):
    weight = load_from_bytes(encode_safetensors(dtype, data))["weight"]
    assert weight.dtype == torch.float32 and weight.add_(1).tolist() == [[2.5, -1]]


@pytest.mark.parametrize("dtype", ["F8_E4M3", "F8_E8M0"])
def test_load_model_names_an_unsupported_dtype(tmp_path, dtype):
    (tmp_path / "small.safetensors").write_bytes(encode_safetensors(dtype, bytes(2)))
    with pytest.raises(ValueError, match=f"small.safetensors: tensor 'weight' has dtype {dtype}"):
        load_model(tmp_path / "small.safetensors")


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_every_pickle_protocol_round_trips(protocol):
    value = [create_nested_values(), frozenset([1]), np.arange(24).reshape(2, 3, 4).transpose(1, 2, 0)]
    file = io.BytesIO()
    torch.save(value, file, pickle, protocol)
    assert repr(load_from_bytes(file.getvalue())) == repr(value)


def test_pickle_module_is_used_but_does_not_imply_trust():
    class Pickler(pickle._Pickler):
        def save(self, obj, save_persistent_id=True):
            super().save(Call(abs, -4) if obj is ... else obj, save_persistent_id)

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            return str if name == "abs" else super().find_class(module, name)

    module, file = types.SimpleNamespace(Pickler=Pickler, Unpickler=Unpickler), io.BytesIO()
    torch.save([..., torch.ones(1)], file, pickle_module=module)
    assert repr(load_from_bytes(file.getvalue(), pickle_module=module, weights_only=False)) == "['-4', tensor([1.])]"
    with pytest.raises(pickle.UnpicklingError, match="weights_only=False"):
        load_from_bytes(file.getvalue(), pickle_module=module)


@pytest.mark.parametrize("weights_only", [True, False])
def test_encoding_applies_to_python_2_strings(weights_only):
    content = create_checkpoint(b"U\2\xc3\xa9.")
    assert load_from_bytes(content, weights_only=weights_only) == "é"
    assert load_from_bytes(content, weights_only=weights_only, encoding="latin1") == "Ã©"
    assert load_from_bytes(content, weights_only=weights_only, encoding="bytes") == b"\xc3\xa9"
    assert load_from_bytes(content, weights_only=weights_only, encoding="ascii", errors="ignore") == ""
    with pytest.raises(TypeError, match="weight_only"):
        load_from_bytes(content, weight_only=False)


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize("construct", [torch.as_tensor, nn.Parameter])
def test_tensor_attributes_round_trip(construct, weights_only):
    tensor = construct(torch.ones(2))
    tensor.mask = torch.tensor([True, False])
    restored = load_from_bytes(save_to_bytes(tensor), weights_only=weights_only)
    assert (type(restored), restored.tolist(), restored.mask.tolist()) == (type(tensor), [1, 1], [True, False])


@pytest.mark.parametrize("name", ["array", "shape", "_node", "__x__"])
def test_a_file_cannot_set_internal_tensor_attributes(name):
    tensor = torch.ones(2)
    tensor.label = "injected"
    content = replace_record(
        save_to_bytes(tensor), "data.pkl", lambda pickled: pickled.replace(b"label", name.encode())
    )
    assert not any(isinstance(value, str) for value in vars(load_from_bytes(content)).values())


def test_torch_version_is_saved_and_loaded_as_a_string():
    assert type(load_from_bytes(save_to_bytes(TorchVersion("2.16.0")))) is str
    assert load_from_bytes(create_checkpoint(b"\x80\2ctorch.torch_version\nTorchVersion\nU\x032.1\x85\x81.")) == "2.1"


def test_checksums_are_skipped_only_if_all_are_zero():
    def clear_checksums(content, suffix):
        for entry in zipfile.ZipFile(io.BytesIO(content)).infolist():
            if entry.filename.endswith(suffix):
                content = content.replace(entry.CRC.to_bytes(4, "little"), bytes(4))
        return content

    assert load_from_bytes(clear_checksums(save_to_bytes(torch.ones(2)), "")).tolist() == [1, 1]
    assert "CRC" in get_load_error(clear_checksums(save_to_bytes(torch.ones(2)), "data/0"))


@pytest.mark.parametrize("zip64_limit", [zipfile.ZIP64_LIMIT, 8])
def test_storages_start_at_multiples_of_64_bytes(monkeypatch, zip64_limit):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_limit)
    tensors = [torch.full((size,), size + 0.1) for size in range(1, 13)]
    content = save_to_bytes(tensors)
    assert {content.index(tensor.numpy().tobytes()) % 64 for tensor in tensors} == {0}


BOTH_FORMATS = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])


@BOTH_FORMATS
def test_use_new_zipfile_serialization_selects_the_format(is_zip):
    content = save_to_bytes(create_nested_values(), _use_new_zipfile_serialization=is_zip)
    assert content.startswith(b"PK") == is_zip
    assert repr(load_from_bytes(content)) == repr(create_nested_values())


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize("zip64_limit", [zipfile.ZIP64_LIMIT, 8])
@pytest.mark.parametrize(
    "formats", [(True, True, True), (False, False, False), (True, False, True), (True, True, False)]
)
def test_consecutive_checkpoints_load_in_order(monkeypatch, formats, zip64_limit, weights_only):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_limit)
    file = io.BytesIO()
    for index, is_zip in enumerate(formats):
        torch.save(torch.tensor([index]), file, _use_new_zipfile_serialization=is_zip)
    file.seek(0)
    assert [torch.load(file, weights_only=weights_only).item() for _ in formats] == [0, 1, 2]
    with pytest.raises(EOFError, match="no data follows"):
        torch.load(file)


@pytest.mark.parametrize("chunk_bytes", [1, 7, 2**18])
def test_nested_archive_does_not_end_a_checkpoint(monkeypatch, chunk_bytes):
    monkeypatch.setattr(streams, "_CHUNK_BYTES", chunk_bytes)
    nested = list(save_to_bytes(1))
    file = io.BytesIO(b"header" + save_to_bytes(torch.tensor(nested, dtype=torch.uint8)) + b"trailer")
    file.seek(len(b"header"))
    assert torch.load(file).tolist() == nested and file.read() == b"trailer"


def test_archives_with_offsets_from_the_start_of_the_file_load_in_order():
    file = io.BytesIO()
    for value in range(3):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps(value))
    file.seek(0)
    assert [torch.load(file) for _ in range(3)] == [0, 1, 2]


def test_truncated_checkpoint_is_not_replaced_by_the_next_one():
    assert "truncated" in get_load_error(save_to_bytes(1)[:-30] + save_to_bytes(2))


@BOTH_FORMATS
@pytest.mark.parametrize("open_file", [open, gzip.open])
def test_checkpoints_can_be_appended_to_a_file(tmp_path, open_file, is_zip):
    for value in (1.0, 2.0):
        with open_file(tmp_path / "log", "ab") as file:
            torch.save(torch.full((3,), value), file, _use_new_zipfile_serialization=is_zip)
    with open_file(tmp_path / "log", "rb") as file:
        assert [torch.load(file).tolist() for _ in range(2)] == [[1, 1, 1], [2, 2, 2]]


@BOTH_FORMATS
def test_partial_writes_of_an_unbuffered_file_are_completed(is_zip):
    content = bytearray()

    class PartialWriter(io.RawIOBase):
        def write(self, data):
            content.extend(data[:5])
            return len(data[:5])

    torch.save(torch.arange(9), PartialWriter(), _use_new_zipfile_serialization=is_zip)
    assert load_from_bytes(content).tolist() == list(range(9))


def test_pickle_size_limit_applies_only_to_compressed_files(monkeypatch):
    monkeypatch.setattr(reader, "MAX_PICKLE_BYTES", 1000)
    content = save_to_bytes(np.full(5000, 255, np.uint8))
    assert load_from_bytes(content).tolist() == [255] * 5000
    assert "exceeds the limit" in get_load_error(replace_record(content, "data.pkl", bytes, zipfile.ZIP_DEFLATED))


def test_save_rejects_a_shape_that_load_would_reject():
    base = torch.zeros(1)
    for value in ([base, base.expand(2**35)], torch.zeros(0, 2**35)):
        with pytest.raises(ValueError, match="MAX_ELEMENTS"):
            save_to_bytes(value)


def create_recursive_tuple(length):
    items = ([], *range(length - 1))
    items[0].append(items)
    return items


@pytest.mark.parametrize("protocol", [1, 2, 5])
@pytest.mark.parametrize(
    "value",
    [
        torch.Size([-1, 3]),
        np.zeros((1,) * 40),
        [np.dtype("float32"), np.dtype(">i2")],
        create_recursive_tuple(2),
        create_recursive_tuple(5),
        (set, collections.OrderedDict, np.ndarray),
    ],
    ids=["negative_size", "40_dimensions", "numpy_dtypes", "recursive_pair", "recursive_tuple", "classes"],
)
def test_unusual_value_round_trips(value, protocol):
    assert repr(load_from_bytes(save_to_bytes(value, pickle_protocol=protocol))) == repr(value)


def test_big_endian_array_keeps_its_values_and_does_not_modify_the_native_dtype():
    assert load_from_bytes(save_to_bytes(np.arange(3, dtype=">f4"))).tolist() == [0, 1, 2]
    assert np.dtype("f4").isnative


def test_numpy_string_saves_as_str_and_timedelta_keeps_its_unit():
    assert load_from_bytes(save_to_bytes(list(np.array(["cat"])))) == ["cat"]
    duration = np.timedelta64(5, "ns")
    assert repr(load_from_bytes(save_to_bytes(duration), weights_only=False)) == repr(duration)


@pytest.mark.parametrize("value", [{2**70: 1}, {tuple(range(99))}, ["cat", np.dtype("U3")], range(3)])
def test_value_that_the_safe_loader_rejects_loads_as_the_error_advises(value):
    assert "weights_only=False" in get_load_error(save_to_bytes(value))
    assert load_from_bytes(save_to_bytes(value), weights_only=False) == value


def test_attributes_of_an_ordered_dict_round_trip_but_cannot_shadow_methods():
    state = collections.OrderedDict(weight=1)
    state.epoch = 3
    assert load_from_bytes(save_to_bytes(state)).epoch == 3
    state.keys = None
    assert "'keys'" in get_load_error(save_to_bytes(state))


def test_tensor_subclass_round_trips_only_if_trusted():
    content = save_to_bytes(TaggedTensor([1.0, 2.0]))
    restored = load_from_bytes(content, weights_only=False)
    assert type(restored) is TaggedTensor and restored.tolist() == [1, 2]
    assert "TaggedTensor" in get_load_error(content)


def test_overlapping_views_of_a_structured_array_keep_their_values():
    records = np.array([(1.0, 7), (2.0, 8), (3.0, 9)], "f4,u1")
    views = [torch.from_numpy(records["f0"]), torch.from_numpy(records["f0"][1:])]
    assert [view.tolist() for view in load_from_bytes(save_to_bytes(views))] == [[1, 2, 3], [2, 3]]


def replace_in_pickle(old, new):
    return replace_record(save_to_bytes(torch.zeros(2, 3)), "data.pkl", lambda pickled: pickled.replace(old, new))


INVALID_FILES = {
    "the file is empty": lambda: b"",
    "not a checkpoint.*html": lambda: b"<html>",
    "Git LFS": lambda: b"version https://git-lfs.github.com/spec/v1",
    "safetensors data is truncated": lambda: encode_safetensors("F32", bytes(8))[:-1],
    "'weight' has dtype F8_E5M2": lambda: encode_safetensors("F8_E5M2", bytes(2)),
    "a sparse tensor": lambda: create_checkpoint(b"ctorch._utils\n_rebuild_sparse_tensor\n."),
    "corrupt.*not callable": lambda: create_checkpoint(b"ctorch\nTensor\nK\5\x85R."),
    "corrupt.*NoneType": lambda: save_to_bytes(Call(np.ndarray, 2**30)),
    "invalid type int for bytes": lambda: save_to_bytes(Call(bytearray, 2**30)),
    "truncated": lambda: save_to_bytes(torch.zeros(6))[:-30],
    "CRC": lambda: save_to_bytes(torch.ones(6)).replace(b"\0\0\x80?", b"\0\0\x81?"),
    "is outside the file": lambda: save_to_bytes(0)[:-6] + b"\0\0\1\0\0\0",
    "type Tensor for a list of items": lambda: save_to_bytes(Call(collections.OrderedDict, torch.ones(3, 2))),
    "has 20 bytes; expected 24": lambda: replace_record(save_to_bytes(torch.zeros(6)), "data/0", lambda b: b[4:]),
    "out of bounds for its storage of size 6": lambda: replace_in_pickle(b"K\3K\1\x86", b"K\4K\1\x86"),
    "strides must be at most 64 integers": lambda: replace_in_pickle(b"K\3K\1\x86", b"J\xff\xff\xff\xffK\1\x86"),
    "declares 8,589,934,588 bytes": lambda: replace_in_pickle(b"K\6t", b"J\xff\xff\xff\x7ft"),
    "corrupt near byte": lambda: create_checkpoint(b"\x80\4\x8e" + b"\xff" * 5 + b"\0\0\0."),
    "key exceeds 64 elements": lambda: create_checkpoint(b"})" + b"q\0h\0\x86" * 80 + b"Ns."),
    "more than 8 times its size": lambda: create_checkpoint(
        b"c__builtin__\nbytearray\nq\0B\0\0\1\0" + bytes(2**16) + b"\x85q\1" + b"h\0h\1R" * 9000 + b"."
    ),
    "non-numeric dtype": lambda: save_to_bytes(np.array([None])),
    "exceeds the limit": lambda: replace_record(
        save_to_bytes(0), "data.pkl", lambda _: bytes(2**22), zipfile.ZIP_DEFLATED
    ),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_file_error_names_the_cause(message):
    with pytest.raises(pickle.UnpicklingError, match=message):
        raise call_with_limits(lambda: load_from_bytes(INVALID_FILES[message]()), pickle.UnpicklingError)


VALID_ZIP = save_to_bytes(create_nested_values())
VALID_PICKLE = zipfile.ZipFile(io.BytesIO(VALID_ZIP)).read("archive/data.pkl")
LEGACY_HEADER = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {}))
VALID_LEGACY = LEGACY_HEADER + zipfile.ZipFile(io.BytesIO(save_to_bytes(torch.ones(2)))).read("archive/data.pkl")
VALID_LEGACY += pickle.dumps(["0"], 2) + np.int64(2).tobytes() + np.float32([4, 5]).tobytes()


def test_legacy_format_loads():
    assert load_from_bytes(VALID_LEGACY).tolist() == [4, 5]
    assert "truncated" in get_load_error(VALID_LEGACY[:-1])


@set_example_count(300)
@given(
    st.one_of(
        corrupted_bytes(VALID_ZIP),
        corrupted_bytes(VALID_LEGACY),
        corrupted_bytes(save_to_bytes(1) * 2),
        corrupted_bytes(VALID_PICKLE).map(lambda pickled: replace_record(VALID_ZIP, "data.pkl", lambda _: pickled)),
        st.binary().map(create_checkpoint),
    )
)
def test_arbitrary_bytes_load_or_raise_unpickling_error(content):
    result = call_with_limits(lambda: load_from_bytes(content), pickle.UnpicklingError)
    assert not isinstance(result, Exception) or str(result).startswith("cannot load the checkpoint: ")
