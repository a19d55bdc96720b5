"""Reverse-mode automatic differentiation on NumPy, with the layers and optimizers that train a CNN.

Read `elementwise`, `tensor`, `graph` and `engine` first. The other files add ops, layers and optimizers.
"""

# ruff: noqa: F401
from .convolution import conv2d
from .dropout import dropout
from .elementwise import add, div, exp, mul, pow, relu, sub
from .grad_mode import no_grad
from .layers import BatchNorm2d, Conv2d, Dropout, Flatten, Linear, MaxPool2d, ReLU, Sequential
from .linear import linear, matmul
from .loss import cross_entropy, log_softmax
from .module import Module, Parameter
from .normalization import batch_norm
from .optim import SGD, Adam, Optimizer
from .pooling import max_pool2d
from .random import manual_seed
from .reduction import mean, sum
from .shape import clone, expand, reshape, transpose
from .tensor import Tensor, tensor
