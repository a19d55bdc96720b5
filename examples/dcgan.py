"""A small DCGAN: one network draws digits, and another tells them from real ones. Usage: dcgan.py [STEPS]"""

import sys

import torch
import torch.nn as nn
import torchvision.transforms as T
import torchvision.utils as vutils
from torchvision.datasets import MNIST

torch.manual_seed(0)
steps = int(sys.argv[1]) if sys.argv[1:] else 1800
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
digits = MNIST("data", download=True, transform=T.Compose([T.Resize(16), T.ToTensor(), T.Normalize(0.5, 0.5)]))


def initialise(layer):
    if "Conv" in layer.__class__.__name__:
        layer.weight.data.normal_(0, 0.02)


def grow(before, after, stride=2, padding=1):
    return nn.ConvTranspose2d(before, after, 4, stride, padding), nn.BatchNorm2d(after), nn.ReLU(True)


def shrink(before, after):
    return nn.Conv2d(before, after, 4, 2, 1, bias=False), nn.LeakyReLU(0.2, inplace=True)


artist = nn.Sequential(*grow(16, 32, 1, 0), *grow(32, 16), nn.ConvTranspose2d(16, 1, 4, 2, 1), nn.Tanh())
critic = nn.Sequential(*shrink(1, 16), *shrink(16, 32), nn.Conv2d(32, 1, 4), nn.Flatten(0), nn.Sigmoid())
artist_adam, critic_adam = (
    torch.optim.Adam(network.apply(initialise).to(device).parameters(), lr=0.001, betas=(0.5, 0.999))
    for network in (artist, critic)
)
loss_of = nn.BCELoss()

gaps = []
for _, (real, _) in zip(range(steps), torch.utils.data.DataLoader(digits, 32, shuffle=True, num_workers=0)):
    yes = torch.ones(len(real), device=device)
    fake = artist(torch.randn(len(real), 16, 1, 1, device=device))

    critic.zero_grad()
    loss = loss_of(critic(real.to(device)), yes) + loss_of(critic(fake.detach()), 1 - yes)
    loss.backward()
    critic_adam.step()

    artist.zero_grad()
    loss_of(critic(fake), yes).backward()
    artist_adam.step()
    # The two losses chase each other, so measure progress by how near the average drawing is to a digit.
    gaps.append((fake.detach().cpu().mean(0) - real.mean(0)).abs().mean().item())

vutils.save_image(fake.detach(), "dcgan.png", normalize=True)
print(f"gap: {gaps[0]:.4f} -> {gaps[-1]:.4f}")
