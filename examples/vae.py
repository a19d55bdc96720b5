"""A variational autoencoder, and digits drawn from its two-number code. Usage: vae.py [STEPS]"""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torchvision import datasets, transforms, utils

torch.manual_seed(0)
steps = int(sys.argv[1]) if sys.argv[1:] else 1800
flatten = transforms.Compose([transforms.ToTensor(), transforms.Lambda(torch.flatten)])
digits = datasets.MNIST("data", download=True, transform=flatten)


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 4))
        self.decode = nn.Sequential(nn.Linear(2, 128), nn.ReLU(), nn.Linear(128, 784), nn.Sigmoid())

    def forward(self, pixels):
        mean, log_variance = self.encode(pixels).chunk(2, dim=1)
        code = mean + log_variance.mul(0.5).exp_() * torch.randn_like(mean)
        return self.decode(code), -0.5 * torch.sum(1 + log_variance - mean.pow(2) - log_variance.exp())


model = VAE()
adam = torch.optim.Adam(model.parameters(), lr=0.003)
losses = []
for _, (pixels, _) in zip(range(steps), torch.utils.data.DataLoader(digits, 32, shuffle=True)):
    drawn, divergence = model(pixels)
    loss = (F.binary_cross_entropy(drawn, pixels, reduction="sum") + divergence) / len(pixels)
    adam.zero_grad()
    loss.backward()
    adam.step()
    losses.append(loss.item())

with torch.no_grad():
    axis = torch.linspace(-2, 2, 12)
    codes = torch.stack([axis.repeat(12), axis.unsqueeze(1).expand(12, 12).reshape(-1)], dim=1)
    utils.save_image(model.decode(codes).view(-1, 1, 28, 28), "vae.png", nrow=12)
print(f"loss: {losses[0]:.4f} -> {losses[-1]:.4f}")
