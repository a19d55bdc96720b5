"""A data set of digit pairs, and a network that learns which is greater. Usage: custom_dataset.py [STEPS]"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import datasets, transforms

torch.manual_seed(0)
steps = int(sys.argv[1]) if sys.argv[1:] else 450


class Pairs(Dataset):
    def __init__(self, digits):
        self.digits = digits

    def __len__(self):
        return len(self.digits) // 2

    def __getitem__(self, index):
        (left, a), (right, b) = self.digits[2 * index], self.digits[2 * index + 1]
        return {"left": left, "right": right, "greater": float(a > b)}


pairs = Pairs(datasets.MNIST("data", download=True, transform=transforms.ToTensor()))
score = nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.GELU(), nn.Linear(64, 1))
adamw = torch.optim.AdamW(score.parameters(), lr=0.003)
losses = []
for _, batch in zip(range(steps), DataLoader(pairs, batch_size=64, shuffle=True)):
    difference = (score(batch["left"]) - score(batch["right"])).squeeze(1)
    loss = nn.BCEWithLogitsLoss()(difference, batch["greater"].float())
    adamw.zero_grad()
    loss.backward()
    adamw.step()
    losses.append(loss.item())

torch.save({"model": score.state_dict(), "optimizer": adamw.state_dict(), "losses": losses}, "pairs.pth")
losses = torch.load("pairs.pth")["losses"]
print(f"loss: {losses[0]:.4f} -> {losses[-1]:.4f}")
