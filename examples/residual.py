"""A classifier of residual blocks, on augmented digits. Usage: residual.py [STEPS]"""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, random_split
from torchvision import datasets
from torchvision.transforms import v2

torch.manual_seed(0)
steps = int(sys.argv[1]) if sys.argv[1:] else 1500
augment = v2.Compose([v2.RandomAffine(10, (0.1, 0.1)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
training, held_out = random_split(datasets.MNIST("data", download=True, transform=augment), [59_500, 500])


class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(before, after, 3, 2, 1, bias=False), nn.BatchNorm2d(after))
        self.second = nn.Sequential(nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after))
        self.shortcut = nn.Conv2d(before, after, 1, 2)

    def forward(self, x):
        out = self.second(F.relu(self.first(x), inplace=True))
        out += self.shortcut(x)
        return F.relu(out)


model = nn.Sequential(Block(1, 16), Block(16, 32), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(128, 10))
sgd = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-4)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(sgd, steps)
losses = []
for _, (images, labels) in zip(range(steps), DataLoader(training, 32, shuffle=True)):
    loss = F.cross_entropy(model(images), labels)
    sgd.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    sgd.step()
    schedule.step()
    losses.append(loss.item())

with torch.inference_mode():
    images, labels = next(iter(DataLoader(held_out, len(held_out))))
    print(f"accuracy: {(model.eval()(images).argmax(1) == labels).float().mean():.1%}")
print(f"loss: {losses[0]:.4f} -> {losses[-1]:.4f}")
