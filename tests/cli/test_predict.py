import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from support.scenes import render_seven
from support.small_data import TINY_MODEL_FLAGS, run_cli

import tinygrad_cnn as torch
from tinygrad_cnn import bundled
from tinygrad_cnn.models import MODELS
from tinygrad_cnn.training import evaluate, predict
from tinygrad_cnn.training.model_file import Description, save_model

SAMPLES = bundled.path("data/samples")


def test_the_command_continues_after_an_unreadable_file(tmp_path):
    (tmp_path / "a.png").write_text("not an image")
    Image.new("L", (40, 40), 255).save(tmp_path / "b.png")
    render_seven().save(tmp_path / "c.jpg")
    (tmp_path / ".DS_Store").write_text("metadata")
    status, stdout, stderr = run_cli("predict", tmp_path, tmp_path / "missing.png", "--json")
    unreadable, blank, digit, missing = map(json.loads, stdout.splitlines())
    assert status == 1 and "a.png" in stderr and "missing.png" in stderr
    assert "error" in unreadable and "error" in missing and blank["blank"] and blank["label"] is None
    assert digit == {"file": str(tmp_path / "c.jpg"), "label": "7", "probability": pytest.approx(1, abs=0.05)}
    assert run_cli("predict", tmp_path / "b.png") == (0, f"{tmp_path / 'b.png'}: blank\n", "")


def test_explain_overwrites_only_its_own_output(tmp_path):
    image, plot_path = tmp_path / "$^^seven$.png", tmp_path / "why.png"
    render_seven().save(image)
    for _ in range(2):
        assert run_cli("predict", image, "--explain", plot_path)[0] == 0
    assert Image.open(plot_path).size == (1000, 300)
    status, _, stderr = run_cli("predict", "--explain", image, plot_path)
    assert status == 1 and "overwrite" in stderr and Image.open(image).size == render_seven().size


def test_samples_are_classified_without_loading_the_kernels_or_matplotlib():
    code = (
        "import sys; from tinygrad_cnn.cli import main; main(['predict', '--json', sys.argv[1]]);"
        "assert not {'numba', 'matplotlib'} & set(sys.modules)"
    )
    stdout = subprocess.run([sys.executable, "-c", code, SAMPLES], check=True, capture_output=True).stdout
    assert [json.loads(command)["label"] for command in stdout.splitlines()] == [
        f.name[0] for f in sorted(SAMPLES.iterdir())
    ]


def test_model_of_other_images_skips_digit_segmentation(tmp_path):
    rng = np.random.default_rng(0)
    for name, color in {"red": (200, 30, 30), "sky blue": (30, 130, 200)}.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        for index in range(8):
            pixels = color + rng.integers(-30, 30, (*rng.integers(9, 14, 2), 3))
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "data" / name / f"{index}.png")
    _, stdout, _ = run_cli("train", "--data", tmp_path / "data", *TINY_MODEL_FLAGS, "--out", tmp_path / "run")
    assert stdout.splitlines()[-1].startswith("Validation accuracy: 100.00%")
    assert predict(Image.new("RGB", (90, 70), (30, 130, 200)), tmp_path / "run").label == "sky blue"
    assert evaluate(tmp_path / "run", tmp_path / "data").confusion.tolist() == [[8, 0], [0, 8]]
    assert "not among the model's classes" in run_cli("evaluate", "--data", tmp_path / "data")[2]


def test_error_identifies_a_pytorch_checkpoint(tmp_path):
    torch.save({"weight": torch.zeros(2)}, tmp_path / "weights.pth")
    assert "PyTorch checkpoint" in run_cli("predict", SAMPLES, "--checkpoint", tmp_path / "weights.pth")[2]


def test_wildcards_are_expanded_unless_a_file_has_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, sample in [("a.png", "3-corner.png"), ("[a].png", "9-canvas.png")]:
        (tmp_path / name).write_bytes((SAMPLES / sample).read_bytes())
    status, stdout, stderr = run_cli("predict", "*.png", "[a].png", "*.gif")
    assert [command.partition(" (")[0] for command in stdout.splitlines()] == ["[a].png: 9", "a.png: 3", "[a].png: 9"]
    assert status == 1 and "*.gif" in stderr


def test_a_closed_pipe_ends_the_command_without_a_message():
    command = [sys.executable, "-m", "tinygrad_cnn", "predict", SAMPLES]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b"" and process.wait() == 1


@pytest.mark.skipif(os.name == "nt", reason="Windows forbids control characters in file names")
def test_explain_svg_is_well_formed_for_any_file_and_class_name(tmp_path):
    description = Description("two-conv", {}, (1, 16, 16), ["a\x00--b", "$\\frac$\x1b"], 0.0, 1.0, False)
    save_model(tmp_path / "model.safetensors", MODELS["two-conv"]((1, 16, 16), 2).state_dict(), description)
    Image.new("L", (9, 9)).save(image_path := tmp_path / "scan\x1b$_$.png")
    assert run_cli("predict", image_path, "--checkpoint", tmp_path, "--explain", tmp_path / "why.svg")[0] == 0
    ElementTree.parse(tmp_path / "why.svg")
