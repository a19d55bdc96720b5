"""The Python API of the `train`, `predict` and `evaluate` commands."""

# Lazy, so that `predict` does not import the dataset readers or the training loop.
lazy from tinygrad_cnn.training.evaluation import Evaluation, evaluate
lazy from tinygrad_cnn.training.model_file import TrainedModel, load_model
lazy from tinygrad_cnn.training.prediction import Prediction, predict
lazy from tinygrad_cnn.training.run import Result, resume, train
lazy from tinygrad_cnn.training.settings import Settings

__all__ = [
    "Evaluation",
    "Prediction",
    "Result",
    "Settings",
    "TrainedModel",
    "evaluate",
    "load_model",
    "predict",
    "resume",
    "train",
]
