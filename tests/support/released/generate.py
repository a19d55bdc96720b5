"""Write the fixtures in this directory. Run it with release 0.1.0 (commit 43c2a0b) on PYTHONPATH.

For each network, NAME/ is a run that was interrupted after its first epoch, NAME.safetensors is the model file of
the same run without the interruption, and NAME.json has that model's probabilities for the first MNIST test digit.
"""

import contextlib
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
from PIL import Image
from tinygrad_cnn.training.loop import Trainer

from tinygrad_cnn import training
from tinygrad_cnn.training.data import find_data

OUTPUT_DIRECTORY = Path(__file__).resolve().parent
RECIPE = {"epochs": 3, "batch_size": 16, "lr": 0.02, "image_size": (8, 8)}
RUNS = {
    "cnn9": (RECIPE, {"channels": (2, 2), "kernel_size": 3, "hidden": 8, "dropout": 0.0}),
    "two-conv": (RECIPE | {"optimizer": "sgd", "schedule": "step"}, {"channels": (2, 2)}),
}
train_epoch = Trainer.epoch


def interrupt_second_epoch(self, epoch, *args):
    if epoch == 2:
        raise KeyboardInterrupt
    return train_epoch(self, epoch, *args)


with TemporaryDirectory() as directory, contextlib.chdir(directory):
    mnist = find_data(None)["test"](None)
    np.savez("digits.npz", x_train=mnist.images[:200], y_train=mnist.labels[:200])
    for name, (recipe, options) in RUNS.items():
        # Without validation the last epoch is the best one, so the model file depends on the restored state.
        settings = training.Settings(name, "digits.npz", validation=0, recipe=recipe, options=options)
        model = training.train(settings, name).model
        shutil.copy(f"{name}/model.safetensors", OUTPUT_DIRECTORY / f"{name}.safetensors")
        probabilities = training.predict(Image.fromarray(mnist.images[0, 0]), model).probabilities
        (OUTPUT_DIRECTORY / f"{name}.json").write_text(json.dumps(probabilities) + "\n")
        with mock.patch.object(Trainer, "epoch", interrupt_second_epoch), contextlib.suppress(KeyboardInterrupt):
            training.train(settings, OUTPUT_DIRECTORY / name, overwrite=True)
