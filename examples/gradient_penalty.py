"""A Wasserstein critic that tells digits from noise, with a penalty on its own gradient.

The penalty needs the gradient of a gradient. Usage: gradient_penalty.py [STEPS]
"""

import sys

import torch
from torch import autograd, nn
from torchvision import datasets, transforms

torch.manual_seed(0)
steps = int(sys.argv[1]) if sys.argv[1:] else 300
digits = datasets.MNIST("data", download=True, transform=transforms.ToTensor())
critic = nn.Sequential(nn.Conv2d(1, 8, 4, 2, 1), nn.LeakyReLU(0.2), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(392, 1))
adam = torch.optim.Adam(critic.parameters(), lr=0.003, betas=(0.0, 0.9))

losses = []
for _, (real, _) in zip(range(steps), torch.utils.data.DataLoader(digits, 32, shuffle=True)):
    fake, share = torch.rand_like(real), torch.rand(len(real), 1, 1, 1)
    between = (share * real + (1 - share) * fake).requires_grad_(True)
    scores = critic(between)
    (slope,) = autograd.grad(scores, between, torch.ones_like(scores), create_graph=True)
    steepness = slope.view(len(real), -1).norm(2, dim=1)
    loss = critic(fake).mean() - critic(real).mean() + 10 * ((steepness - 1) ** 2).mean()
    adam.zero_grad()
    loss.backward()
    adam.step()
    losses.append(loss.item())

print(f"mean steepness: {steepness.mean():.2f}")
print(f"loss: {losses[0]:.4f} -> {losses[-1]:.4f}")
