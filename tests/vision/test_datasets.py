import gzip
import hashlib
import io
import os
import pickle
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.fuzzing import encode_idx

from tinygrad_cnn import bundled
from tinygrad_cnn.vision import datasets, transforms

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 28, 28), np.uint8)
DECOMPRESSED_FILES = {
    name: encode_idx(IMAGES if "images" in name else np.array([4, 5, 6], np.uint8))
    for name, _ in datasets.FashionMNIST.resources
}


def compute_md5(content):
    return hashlib.md5(content).hexdigest()


def create_cifar_archive():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for label, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch", "../../escape"]):
            pickled = pickle.dumps({"data": np.repeat(np.uint8([[1, 2, 3]]), 1024, 1), "labels": [label]}, 2)
            entry = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            entry.size = len(pickled)
            archive.addfile(entry, io.BytesIO(pickled))
    return buffer.getvalue()


SERVED_FILES = {name: gzip.compress(content) for name, content in DECOMPRESSED_FILES.items()}
SERVED_FILES["cifar-10-python.tar.gz"] = create_cifar_archive()


class MirrorHandler(BaseHTTPRequestHandler):
    """Serves /<behavior>/<file name>."""

    def do_GET(self):
        _, behavior, name = self.path.split("/")
        self.server.request_log.append(behavior)
        body = {"html": b"<html>Sign in</html>", "other": gzip.compress(b"other")}.get(behavior, SERVED_FILES[name])
        self.send_response(403 if behavior == "forbidden" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:20] if behavior == "truncated" else body)

    def log_message(self, *args):
        pass


@pytest.fixture
def mirrors(monkeypatch):
    """Point the datasets at a loopback server. Call the fixture with each mirror's behavior to get the request log."""
    server = HTTPServer(("127.0.0.1", 0), MirrorHandler)
    server.request_log = []
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    checksums = {name: compute_md5(content) for name, content in DECOMPRESSED_FILES.items()}
    monkeypatch.setattr(datasets.FashionMNIST, "decompressed_md5s", checksums)
    monkeypatch.setattr(datasets.CIFAR10, "tgz_md5", compute_md5(SERVED_FILES["cifar-10-python.tar.gz"]))

    def set_behaviors(*behaviors):
        for dataset in (datasets.FashionMNIST, datasets.CIFAR10):
            urls = [f"http://127.0.0.1:{server.server_port}/{behavior}/" for behavior in behaviors]
            monkeypatch.setattr(dataset, "mirrors", urls)
        return server.request_log

    set_behaviors()
    yield set_behaviors
    server.shutdown()
    server.server_close()


def test_mnist_needs_no_download(tmp_path):
    dataset = datasets.MNIST(tmp_path / "data", train=False, download=True)
    image, label = dataset[0]
    assert (len(dataset), image.mode, image.size, label) == (10_000, "L", (28, 28), 7)
    assert type(label) is int and dataset.test_labels is dataset.targets
    assert dataset.class_to_idx["7 - seven"] == 7
    assert os.listdir(tmp_path / "data") == []


def test_mnist_under_root_overrides_the_bundled_copy(tmp_path):
    (tmp_path / "MNIST/raw").mkdir(parents=True)
    for name, content in SERVED_FILES.items():
        (tmp_path / "MNIST/raw" / name).write_bytes(content)
    assert [label for _, label in datasets.MNIST(tmp_path)] == [4, 5, 6]


def test_mirrors_are_tried_in_order_and_downloads_are_reused(tmp_path, mirrors):
    request_log = mirrors("forbidden", "truncated", "valid")
    dataset = datasets.FashionMNIST(tmp_path, download=True)
    np.testing.assert_array_equal(dataset.data.numpy(), IMAGES)
    assert sorted(os.listdir(dataset.raw_folder)) == sorted(
        [*DECOMPRESSED_FILES, *(name[:-3] for name in DECOMPRESSED_FILES)]
    )
    datasets.FashionMNIST(tmp_path, train=False, download=True)
    assert request_log == ["forbidden", "truncated", "valid"] * 4


@pytest.mark.parametrize("dataset_class", [datasets.FashionMNIST, datasets.CIFAR10])
def test_failed_download_creates_no_file_and_names_the_directory(tmp_path, mirrors, dataset_class):
    mirrors("forbidden", "html", "truncated", "other")
    with pytest.raises(RuntimeError, match="(?s)403.*HTML page.*truncated.*checksum.*manually") as exception_info:
        dataset_class(tmp_path / "data", download=True)
    assert str(tmp_path.resolve() / "data") in str(exception_info.value)
    assert os.listdir(tmp_path) == []
    with pytest.raises(RuntimeError, match="download=True"):
        dataset_class(tmp_path / "data")


@pytest.mark.parametrize("size", [0, 30])
@pytest.mark.parametrize("suffixes, request_count", [([""], 0), (["", ".gz"], 1)])
def test_download_replaces_a_truncated_idx_file(tmp_path, mirrors, suffixes, request_count, size):
    request_log = mirrors("valid")
    directory = datasets.FashionMNIST(tmp_path, download=True).raw_folder
    for suffix in suffixes:
        os.truncate(Path(directory, f"train-images-idx3-ubyte{suffix}"), size)
    with pytest.raises(ValueError, match="download=True"):
        datasets.FashionMNIST(tmp_path)
    np.testing.assert_array_equal(datasets.FashionMNIST(tmp_path, download=True).data.numpy(), IMAGES)
    assert len(request_log) == 4 + request_count


@pytest.mark.parametrize("corrupt", [None, lambda content: content[:-30], lambda content: content[:-8] + bytes(8)])
def test_download_replaces_a_corrupt_cifar_file(tmp_path, mirrors, corrupt):
    request_log, archive_path = mirrors("valid"), tmp_path / datasets.CIFAR10.filename
    datasets.CIFAR10(tmp_path, download=True)
    datasets.CIFAR10(tmp_path, download=True)
    os.truncate(tmp_path / "cifar-10-batches-py/data_batch_2", 30)
    if corrupt:
        archive_path.write_bytes(corrupt(archive_path.read_bytes()))
    assert datasets.CIFAR10(tmp_path, download=True).targets == [0, 1, 2, 3, 4]
    assert len(request_log) == (2 if corrupt else 1)


def test_cifar_subclass_selects_its_url_files_and_classes(tmp_path, mirrors):
    request_log = mirrors("valid")

    class TwoBatches(datasets.CIFAR10):
        url = datasets.CIFAR10.mirrors[0] + datasets.CIFAR10.filename
        train_list = datasets.CIFAR10.train_list[1:3]
        meta = {"filename": "names", "key": "coarse"}

    mirrors("forbidden")
    assert TwoBatches(tmp_path, download=True).targets == [1, 2] and request_log == ["valid"]
    (tmp_path / "cifar-10-batches-py/names").write_bytes(pickle.dumps({"coarse": ["a", "b", "c"]}))
    assert TwoBatches(tmp_path).class_to_idx == {"a": 0, "b": 1, "c": 2}


def test_mnist_subclass_has_the_bundled_digits_only_after_download(tmp_path):
    class Digits(datasets.MNIST):
        pass

    with pytest.raises(RuntimeError, match="Dataset not found.*Digits"):
        Digits(tmp_path, train=False)
    assert len(Digits(tmp_path, train=False, download=True)) == 10_000
    assert len(Digits(tmp_path)) == 60_000


def test_incomplete_mnist_under_root_is_not_replaced_by_the_bundled_copy(tmp_path):
    (tmp_path / "MNIST/raw").mkdir(parents=True)
    (tmp_path / "MNIST/raw/train-images-idx3-ubyte").write_bytes(encode_idx(IMAGES))
    with pytest.raises(FileNotFoundError, match="train-labels"):
        datasets.MNIST(tmp_path)
    with pytest.raises(RuntimeError, match="Dataset not found"):
        datasets.MNIST(tmp_path, train=False)


def test_load_data_and_extra_repr_overrides_are_called(tmp_path):
    class Noise(datasets.MNIST):
        def _load_data(self):
            return IMAGES, [4, 5, 6]

        def extra_repr(self):
            return "Source: noise"

    assert Noise(tmp_path)[1][1] == 5 and repr(Noise(tmp_path)).endswith("\n    Source: noise")


def test_make_dataset_override_selects_the_samples(tmp_path):
    class TextFiles(datasets.ImageFolder):
        def make_dataset(self, directory, class_to_idx, **options):
            return super().make_dataset(directory, class_to_idx, (".txt",))

    (tmp_path / "cat").mkdir()
    for name in ("a.png", "b.txt"):
        (tmp_path / "cat" / name).touch()
    dataset = TextFiles(tmp_path, loader=os.path.basename)
    assert list(dataset) == [("b.txt", 0)] and dataset.targets == [0] and dataset.imgs is dataset.samples


def test_cifar_extracts_only_expected_members(tmp_path, mirrors):
    mirrors("valid")
    dataset = datasets.CIFAR10(tmp_path / "data", download=True)
    assert dataset.data.shape == (5, 32, 32, 3) and dataset.targets == [0, 1, 2, 3, 4]
    assert dataset[0][0].getpixel((9, 9)) == (1, 2, 3)
    assert datasets.CIFAR10(tmp_path / "data", train=False).targets == [5]
    assert os.listdir(tmp_path) == ["data"]


def test_cifar_pickle_cannot_execute_code(tmp_path):
    (tmp_path / "cifar-10-batches-py").mkdir()
    (tmp_path / "cifar-10-batches-py/test_batch").write_bytes(pickle.dumps(os.getcwd))
    with pytest.raises(ValueError, match="test_batch: .*getcwd"):
        datasets.CIFAR10(tmp_path, train=False)


def test_image_folder_sorts_classes_and_skips_hidden_files(tmp_path):
    for name in ("dog/b.PNG", "dog/more/a.jpg", "cat/a.png", ".ipynb_checkpoints/a.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (5, 4)).save(tmp_path / name)
    for name in ("dog/._b.png", "cat/notes.txt", ".DS_Store"):
        (tmp_path / name).write_bytes(b"not an image")
    dataset = datasets.ImageFolder(tmp_path, transforms.ToTensor())
    assert (dataset.classes, dataset.targets, dataset[2][0].shape) == (["cat", "dog"], [0, 1, 1], (3, 4, 5))
    (tmp_path / "cat/a.png").write_bytes(b"corrupt")
    with pytest.raises(OSError, match="cannot read the image .*a.png"):
        dataset[0]
    with pytest.raises(FileNotFoundError, match="class directory"):
        datasets.ImageFolder(tmp_path / "cat")


def test_cifar_reads_python_2s_pickles(tmp_path):
    pixels = bytes(range(256)) * 12
    (tmp_path / "cifar-10-batches-py").mkdir()
    (tmp_path / "cifar-10-batches-py/test_batch").write_bytes(
        b"\x80\2}(U\6labels]K\3aU\4datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\1b\x87R"
        b"(K\1K\1M\0\x0c\x86cnumpy\ndtype\nU\2u1K\0K\1\x87R(K\3U\1|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb"
        b"\x89T\0\x0c\0\0" + pixels + b"tbu."
    )
    dataset = datasets.CIFAR10(tmp_path, train=False)
    assert dataset.targets == [3] and dataset.data.transpose(0, 3, 1, 2).tobytes() == pixels


def test_read_label_file_returns_int64_tensor():
    labels = datasets.mnist.read_label_file(bundled.path("data/MNIST/t10k-labels-idx1-ubyte.gz"))
    assert labels[:3].tolist() == [7, 2, 1] and labels.dtype.name == "int64"
