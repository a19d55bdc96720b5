"""The file name's suffix selects the format."""

import pytest

import tinygrad_cnn as torch
from tinygrad_cnn import viz


@pytest.fixture
def loss(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return torch.tensor(2.0, requires_grad=True) * 3


@pytest.mark.parametrize("method", ["save", "render"])
@pytest.mark.parametrize("name, signature", [("g.png", b"\x89PNG"), ("g.PDF", b"%PDF"), ("g.svg", b"<?xml")])
def test_image_suffix_writes_an_image(loss, tmp_path, method, name, signature):
    (tmp_path / "g.gv").write_text("existing")
    assert getattr(viz.graph(loss), method)(name) == name
    assert (tmp_path / name).read_bytes().startswith(signature)
    assert {path.name for path in tmp_path.iterdir()} == {name, "g.gv"} and (
        tmp_path / "g.gv"
    ).read_text() == "existing"


def test_other_suffix_writes_dot_source(loss, tmp_path):
    viz.graph(loss).save("g.dot")
    assert (tmp_path / "g.dot").read_text(encoding="utf-8").startswith("digraph")


def test_trace_rejects_image_suffix(loss):
    with pytest.raises(ValueError, match=r"must end in \.html"):
        viz.trace(loss).save("steps.png")
