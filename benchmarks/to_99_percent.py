"""One epoch of CNN9's recipe, as a PyTorch program. It fails unless it reaches 99% on MNIST's test images."""

import sys

import networks
import torch
from mnist import load_digits
from torch.nn import functional as F


def normalised(pixels):
    return (pixels / 255 - 0.1307) / 0.3081


tuned = "--tuned" in sys.argv
torch.manual_seed(0)
(images, labels), (test_images, test_labels) = load_digits("train"), load_digits("t10k")
model = networks.build_cnn9()[0]
if tuned:
    model = model.to(memory_format=torch.channels_last)
batches = torch.randperm(len(images)).split(64)
optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.02, **({"fused": True} if tuned else {}))
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.003, total_steps=len(batches), pct_start=0.2)
for batch in batches:
    optimizer.zero_grad()
    F.cross_entropy(model(normalised(images[batch])), labels[batch], label_smoothing=0.1).backward()
    optimizer.step()
    schedule.step()

model.eval()
with torch.no_grad():
    predictions = torch.cat([model(normalised(part)).argmax(1) for part in test_images.split(100)])
accuracy = (predictions == test_labels).float().mean().item()
print(f"accuracy: {accuracy:.2%}")
sys.exit(accuracy < 0.99)
