"""Predefined networks. Each CNN has a `recipe`, which `tinygrad-cnn train` uses."""

from tinygrad_cnn.models.bp_network import BPNetwork
from tinygrad_cnn.models.classifier import Classifier
from tinygrad_cnn.models.cnn9 import CNN9
from tinygrad_cnn.models.lenet5 import LeNet5
from tinygrad_cnn.models.perceptron import Perceptron
from tinygrad_cnn.models.recipe import Recipe
from tinygrad_cnn.models.strided import StridedNet
from tinygrad_cnn.models.two_conv import TwoConvNet

__all__ = ["CNN9", "MODELS", "BPNetwork", "Classifier", "LeNet5", "Perceptron", "Recipe", "StridedNet", "TwoConvNet"]

# By the value of `--model`. Every constructor argument has a default.
MODELS: dict[str, type[Classifier]] = {"cnn9": CNN9, "lenet5": LeNet5, "strided": StridedNet, "two-conv": TwoConvNet}
