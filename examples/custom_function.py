"""A network of +1/-1 activations, trained through a backward of its own. Usage: custom_function.py [STEPS]"""

import sys

import torch
from torch import nn
from torchvision import datasets

torch.manual_seed(0)
digits = datasets.MNIST("data", download=True)


class Sign(torch.autograd.Function):
    """The true gradient is zero, so pass the incoming one straight through, near the step."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sign()

    @staticmethod
    def backward(ctx, grad_output):
        (x,) = ctx.saved_tensors
        grad_input = grad_output.clone()
        grad_input[x.abs() > 1] = 0
        return grad_input


hidden, head = nn.Linear(784, 128), nn.Linear(128, 10)
optimizer = torch.optim.RMSprop([*hidden.parameters(), *head.parameters()], lr=0.001)
losses = []
for _ in range(int(sys.argv[1]) if sys.argv[1:] else 1000):
    chosen = torch.randint(len(digits), (64,))
    pixels = digits.data[chosen].view(-1, 784).float() / 255
    loss = nn.CrossEntropyLoss()(head(Sign.apply(hidden(pixels))), digits.targets[chosen])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    hidden.weight.data.clamp_(-1, 1)
    losses.append(loss.item())

print(f"loss: {losses[0]:.4f} -> {losses[-1]:.4f}")
