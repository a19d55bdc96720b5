"""Image datasets, as `torchvision.datasets`."""

from tinygrad_cnn.compat.unsupported import create_module_getattr
from tinygrad_cnn.vision.datasets.cifar import CIFAR10
from tinygrad_cnn.vision.datasets.folder import ImageFolder
from tinygrad_cnn.vision.datasets.mnist import KMNIST, MNIST, FashionMNIST
from tinygrad_cnn.vision.datasets.vision import VisionDataset

__all__ = ["CIFAR10", "KMNIST", "MNIST", "FashionMNIST", "ImageFolder", "VisionDataset"]

globals()["__getattr__"] = create_module_getattr(__name__)
