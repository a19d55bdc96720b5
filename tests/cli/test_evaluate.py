import json

import pytest
from PIL import Image
from support.scenes import render_seven
from support.small_data import run_cli

from tinygrad_cnn import bundled

SAMPLES = bundled.path("data/samples")


def test_evaluate_counts_errors_and_segments_photos(tmp_path):
    for name, image in {
        "7/a": render_seven(),
        "1/mislabelled": render_seven(),
        "7/blank": Image.new("L", (9, 9), 255),
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        image.save(tmp_path / f"{name}.png")
    report = json.loads(run_cli("evaluate", "--data", tmp_path, "--json")[1])
    assert report["accuracy"] == pytest.approx(1 / 3) and report["confusion"][1][7] == report["confusion"][7][7] == 1
    assert "7           2    50.00%" in run_cli("evaluate", "--data", tmp_path)[1]


def test_error_identifies_a_directory_without_classes():
    assert "4 image(s) but no class directories" in run_cli("evaluate", "--data", SAMPLES)[2]
