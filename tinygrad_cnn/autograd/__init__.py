"""PyTorch's `torch.autograd`, on the core's graph and engine."""

from tinygrad_cnn.autograd import graph, observers  # importing `observers` installs the default observer
from tinygrad_cnn.autograd.anomaly import detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from tinygrad_cnn.autograd.function import Function
from tinygrad_cnn.autograd.modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from tinygrad_cnn.autograd.variable import Variable
from tinygrad_cnn.compat.unsupported import create_module_getattr
from tinygrad_cnn.ops.backward_pass import backward, grad
lazy from tinygrad_cnn.autograd.gradient_check.check import GradcheckError, gradcheck, gradgradcheck

__all__ = [
    "Function",
    "GradcheckError",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "is_anomaly_enabled",
    "no_grad",
    "observers",
    "set_detect_anomaly",
    "set_grad_enabled",
]

globals()["__getattr__"] = create_module_getattr(__name__)
