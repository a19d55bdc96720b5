"""The model in pickled_model.pth, which commit 43c2a0b wrote with `torch.save` of the whole object.

To write the file again, put that commit's package and tests/ of this checkout on PYTHONPATH, and call `save_fixture()`.
"""

from pathlib import Path

import tinygrad_cnn as torch
from tinygrad_cnn import nn

FIXTURE_PATH = Path(__file__).with_suffix(".pth")


def increment_input(module, args, kwargs):
    return (args[0] + 1,), kwargs


def double_output(module, args, output):
    return output * 2


def negate_gradient(module, grad_input, grad_output):
    return (-grad_input[0],)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        convolution = nn.utils.spectral_norm(nn.Conv2d(1, 2, 2, bias=False))
        self.features = nn.Sequential(convolution, nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
        self.blocks = nn.ModuleList([nn.Dropout(0.0), nn.BatchNorm1d(2, affine=False, track_running_stats=False)])
        self.heads = nn.ModuleDict({"linear": nn.Linear(2, 2, bias=False), "gru": nn.GRUCell(2, 2)})
        self.scales = nn.ParameterList([torch.full((2,), 3.0)])
        self.offsets = nn.ParameterDict({"output": torch.ones(2)})
        self.register_buffer("mean", torch.tensor(0.5))
        self.register_buffer("std", torch.tensor(2.0), persistent=False)
        self.features.register_forward_pre_hook(increment_input, with_kwargs=True)
        self.heads["linear"].register_full_backward_hook(negate_gradient)
        self.handle = self.heads["gru"].register_forward_hook(double_output)

    def forward(self, images):
        features = self.blocks[1](self.blocks[0](self.features((images - self.mean) / self.std)))
        return self.heads["gru"](self.heads["linear"](features)) * self.scales[0] + self.offsets["output"]


def run_training_step(model, optimizer, scheduler):
    """Return the output and the input's gradient."""
    images = torch.arange(27.0).view(3, 1, 3, 3).sin().requires_grad_()
    output = model(images)
    output.square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    scheduler.step()
    return output.tolist(), images.grad.flatten().tolist()


def save_fixture():
    """Save the training objects after one step, with the results of the next two steps."""
    torch.manual_seed(0)
    model = Network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    objects = model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 2)
    run_training_step(*objects)
    torch.save(objects, FIXTURE_PATH)
    saved_objects = torch.load(FIXTURE_PATH, weights_only=False)
    results = [run_training_step(*saved_objects) for _ in range(2)]
    torch.save({"objects": objects, "results": results, "keys": list(model.state_dict())}, FIXTURE_PATH)
