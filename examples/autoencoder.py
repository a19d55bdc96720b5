"""A convolutional autoencoder that takes noise out of digits. Usage: autoencoder.py [STEPS]"""

import sys

import torch
from torch import nn
from torchvision import datasets, transforms
from torchvision.utils import save_image

torch.manual_seed(0)
steps = int(sys.argv[1]) if sys.argv[1:] else 900
digits = datasets.MNIST("data", download=True, transform=transforms.ToTensor())

encoder = nn.Sequential(nn.Conv2d(1, 8, 3, 2, 1), nn.ReLU(True), nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU(True))
decoder = nn.Sequential(
    nn.ConvTranspose2d(16, 8, 3, stride=2, padding=1, output_padding=1),
    nn.ReLU(True),
    nn.ConvTranspose2d(8, 1, 2, stride=2),
    nn.Sigmoid(),
)
model = nn.Sequential(encoder, decoder)
adam = torch.optim.Adam(model.parameters(), lr=0.01)

losses = []
for _, (clean, _) in zip(range(steps), torch.utils.data.DataLoader(digits, 32, shuffle=True)):
    noisy = (clean + 0.3 * torch.randn_like(clean)).clamp(0, 1)
    restored = model(noisy)
    loss = nn.functional.binary_cross_entropy(restored, clean)
    adam.zero_grad()
    loss.backward()
    adam.step()
    losses.append(loss.item())

save_image(torch.cat([clean[:8], noisy[:8], restored[:8]]), "autoencoder.png")
print(f"loss: {losses[0]:.4f} -> {losses[-1]:.4f}")
