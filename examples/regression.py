"""Fits a cubic to a sine, with updates written by hand. Usage: regression.py [STEPS]"""

import sys

import torch

torch.manual_seed(0)
x = torch.linspace(-1, 1, 200)
y = torch.sin(torch.pi * x)
powers = x.unsqueeze(-1).pow(torch.tensor([1, 2, 3]))
weights = torch.randn(3, requires_grad=True)
bias = torch.zeros((), requires_grad=True)

losses = []
for _ in range(int(sys.argv[1]) if sys.argv[1:] else 1000):
    loss = ((powers @ weights + bias - y) ** 2).mean()
    loss.backward()
    with torch.no_grad():  # the usual way
        weights -= 0.5 * weights.grad
        weights.grad = None
    bias.data -= 0.5 * bias.grad.data  # the older way
    bias.grad.zero_()
    losses.append(loss.item())

print(weights, bias)
print(f"loss: {losses[0]:.4f} -> {losses[-1]:.4f}")
