import gzip
import hashlib
import os
import stat
import tempfile
from pathlib import Path

import pytest

from tinygrad_cnn import bundled
from tinygrad_cnn.files import atomic_write

requires_posix = pytest.mark.skipif(os.name == "nt", reason="requires POSIX links, modes and descriptors")


def test_a_failed_write_keeps_the_earlier_file_and_leaves_no_temporary_file(tmp_path):
    target = tmp_path / "model"
    target.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(target) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert target.read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["model"]


@requires_posix
def test_a_write_follows_a_link_and_keeps_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_bytes(b"old")
    real.chmod(0o600)
    link.symlink_to(real)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink() and real.read_bytes() == b"new"
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


@requires_posix
def test_read_only_file_is_not_replaced():
    with tempfile.TemporaryDirectory() as directory:  # the parent of tmp_path is private to its owner
        target, user_id = Path(directory, "model"), os.geteuid()
        target.write_bytes(b"old")
        target.chmod(0o444)
        target.parent.chmod(0o777)
        os.seteuid(user_id or 65534)  # modes do not apply to user ID 0
        try:
            with pytest.raises(PermissionError, match="model"), atomic_write(target) as file:
                file.write(b"new")
        finally:
            os.seteuid(user_id)
        assert target.read_bytes() == b"old" and os.listdir(directory) == ["model"]


@requires_posix
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_temporary_file_is_private_until_it_replaces_the_target(tmp_path, mode):
    target = tmp_path / "model"
    target.touch()
    target.chmod(mode)
    with atomic_write(target) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o600
    assert stat.S_IMODE(target.stat().st_mode) == mode


@requires_posix
def test_new_file_has_the_default_mode(tmp_path):
    (tmp_path / "expected").touch()
    with atomic_write(tmp_path / "actual"):
        pass
    assert (tmp_path / "actual").stat().st_mode == (tmp_path / "expected").stat().st_mode


@pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="only user ID 0 can assign an owner")
def test_write_preserves_the_owner_and_group(tmp_path):
    target = tmp_path / "model"
    target.touch()
    os.chown(target, 65534, 65534)
    with atomic_write(target):
        pass
    assert (target.stat().st_uid, target.stat().st_gid) == (65534, 65534)


@requires_posix
def test_path_of_a_pipe_is_written_directly():
    read_descriptor, write_descriptor = os.pipe()
    with open(read_descriptor, "rb") as reader:
        with open(write_descriptor, "wb"), atomic_write(f"/dev/fd/{write_descriptor}") as file:
            file.write(b"new")
        assert reader.read() == b"new"


@requires_posix
def test_path_of_a_descriptor_writes_to_the_open_file(tmp_path):
    with open(tmp_path / "output", "w+b") as output:
        with atomic_write(f"/dev/fd/{output.fileno()}") as file:
            file.write(b"new")
        output.seek(0)
        assert output.read() == b"new"


def test_error_names_a_missing_directory(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing does not exist"), atomic_write(tmp_path / "missing/a"):
        pass


@pytest.mark.parametrize(
    "name, md5",
    [
        ("train-images-idx3-ubyte", "6bbc9ace898e44ae57da46a324031adb"),
        ("train-labels-idx1-ubyte", "a25bea736e30d166cdddb491f175f624"),
        ("t10k-images-idx3-ubyte", "2646ac647ad5339dbf082846283269ea"),
        ("t10k-labels-idx1-ubyte", "27ae3e4e09519cfbb04c329615203637"),
    ],
)
def test_the_bundled_mnist_is_the_published_one(name, md5):
    compressed = bundled.path(f"data/MNIST/{name}.gz").read_bytes()
    assert hashlib.md5(gzip.decompress(compressed)).hexdigest() == md5
