"""The benchmark workloads. Each `prepare_` function does the setup, and returns the callable to time."""

import functools
import os
import tempfile

import networks
import numpy as np
import torch
from mnist import load_digits
from torch.nn import functional as F

MODE, SEED = os.environ["BENCHMARK_MODE"], int(os.environ["BENCHMARK_SEED"])
TUNED = MODE in ("tuned", "compiled")  # channels-last, with a fused optimizer
FUSED = {"fused": True} if TUNED else {}


def create_batch(shape, batch_size):
    """Return real digits if a network takes grayscale images, since the zeros in its gradients depend on them."""
    if shape == networks.TEXT_SHAPE:
        characters = torch.randint(networks.CHARACTER_COUNT, (batch_size, shape[0] + 1))
        return characters[:, :-1], characters[:, -1]
    if len(shape) < 3 or shape[0] > 1:
        return torch.randn(batch_size, *shape), torch.randint(10, (batch_size,))
    images, labels = load_digits("t10k")
    return F.interpolate(images[:batch_size] / 255, shape[1:], mode="bilinear"), labels[:batch_size]


def create_model_and_batch(build, batch_size):
    torch.manual_seed(0)
    model, shape = build()
    images, labels = create_batch(shape, batch_size)
    if TUNED and images.ndim == 4:
        model, images = (each.to(memory_format=torch.channels_last) for each in (model, images))
    return torch.compile(model) if MODE == "compiled" else model, images, labels


def prepare_training_step(build, batch_size):
    model, images, labels = create_model_and_batch(build, batch_size)
    # With a larger learning rate the model would fit this batch, and its gradients would become subnormal.
    if build is networks.build_lenet5:
        optimizer = torch.optim.SGD(model.parameters(), 1e-7, momentum=0.9, **FUSED)
    else:
        optimizer = torch.optim.Adam(model.parameters(), 1e-7, **FUSED)

    def step():
        optimizer.zero_grad()
        F.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step


def prepare_inference(build, batch_size):
    model, images, _ = create_model_and_batch(build, batch_size)
    return torch.no_grad()(lambda: model.eval()(images) if model.training else model(images))


def prepare_scalar_graph():
    def run():
        y = x = torch.tensor(0.5, requires_grad=True)
        for _ in range(1000):
            y = (y * x + 0.1).tanh()
        y.backward()

    return run


def prepare_loader(build_transforms):
    from torchvision import datasets, transforms

    transform = transforms.Compose(
        [*build_transforms(transforms), transforms.ToTensor(), transforms.Normalize(0.13, 0.31)]
    )
    digits = datasets.MNIST("data", train=False, transform=transform)
    batches = torch.utils.data.DataLoader(torch.utils.data.Subset(digits, range(3200)), 64, shuffle=True)
    return lambda: sum(1 for _ in batches)


def prepare_checkpoint(is_save):
    state, directory = networks.build_cnn9()[0].state_dict(), tempfile.TemporaryDirectory()
    call = functools.partial(torch.save, state) if is_save else torch.load
    torch.save(state, os.path.join(directory.name, "model.pth"))
    return lambda: call(os.path.join(directory.name, "model.pth"))  # the closure keeps the directory alive


def prepare_jax_step(norm):
    """Return CNN9's training step, compiled as one JAX function."""
    import jax
    from jax import numpy as jnp

    random = np.random.default_rng(0)
    shapes = [(5, 5, 1, 32), (5, 5, 32, 64), (1024, 512), (512, 10)]
    weights = [[random.normal(0, 0.05, s), np.zeros(s[-1]), np.ones(s[-1]), np.zeros(s[-1])] for s in shapes]
    weights = jax.tree.map(jnp.float32, weights)
    images, labels = jnp.float32(random.normal(size=(64, 28, 28, 1))), jax.nn.one_hot(random.integers(0, 10, 64), 10)

    def compute_loss(weights, key, x):
        for filters, bias, scale, shift in weights[:2]:
            x = jax.lax.conv_general_dilated(x, filters, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            if not norm:
                x = x + bias
            else:
                x = (x - x.mean((0, 1, 2))) * jax.lax.rsqrt(x.var((0, 1, 2)) + 1e-5) * scale + shift
            x = jax.lax.reduce_window(jax.nn.relu(x), -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        x = jax.nn.relu(x.reshape(64, -1) @ weights[2][0] + weights[2][1])
        x = x * jax.random.bernoulli(key, 0.7, x.shape) / 0.7
        return -(labels * jax.nn.log_softmax(x @ weights[3][0] + weights[3][1])).sum(1).mean()

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state, x):
        weights, exp_avgs, exp_avg_sqs, key = state
        key, dropout_key = jax.random.split(key)
        grads = jax.grad(compute_loss)(weights, dropout_key, x)
        exp_avgs = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, exp_avgs, grads)
        exp_avg_sqs = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, exp_avg_sqs, grads)
        return (
            jax.tree.map(lambda w, m, v: w - 1e-7 * m / (v**0.5 + 1e-8), weights, exp_avgs, exp_avg_sqs),
            exp_avgs,
            exp_avg_sqs,
            key,
        )

    state = [(weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2)), jax.random.key(0))]
    return lambda: state.append(jax.block_until_ready(update(state.pop(), images)))


def get_groups():
    """Return {group: {workload name: (prepare function, *arguments)}}."""
    built_in = networks.BUILT_IN
    random_networks = {
        f"random, seed {s}": functools.partial(networks.build_random_net, s) for s in range(SEED, SEED + 4)
    }
    augmentations = {
        "ToTensor, Normalize": lambda t: [],
        "Resize, RandomInvert": lambda t: [t.Resize((24, 24)), t.RandomInvert()],
        "a custom function": lambda t: [lambda image: image],
        "RandomAffine": lambda t: [t.RandomAffine(10, (0.1, 0.1), (0.9, 1.1))],
        "RandomCrop, RandomHorizontalFlip": lambda t: [t.RandomCrop(28, 4), t.RandomHorizontalFlip()],
    }
    cnn9_steps = {
        name: (prepare_jax_step, name == "CNN9") if MODE == "jax" else (prepare_training_step, built_in[name], 64)
        for name in list(built_in)[:2]
    }
    return {
        "steps": {n: (prepare_training_step, build, 50 if n == "TwoConvNet" else 64) for n, build in built_in.items()},
        "compilers": cnn9_steps,
        "batches": {
            f"{n}, batch {b}": (prepare_training_step, build, b)
            for b in (8, 256, 1024)
            for n, build in built_in.items()
        },
        "networks": {
            name: (prepare_training_step, build, 64) for name, build in (networks.OTHERS | random_networks).items()
        },
        "inference": {
            f"{n}, batch {b}": (prepare_inference, built_in[n], b) for b in (1, 10_000) for n in ("CNN9", "LeNet5")
        },
        "scalars": {"3,000 scalar ops": (prepare_scalar_graph,)},
        "loader": {f"3,200 images: {name}": (prepare_loader, build) for name, build in augmentations.items()},
        "checkpoints": {"save CNN9": (prepare_checkpoint, True), "load CNN9": (prepare_checkpoint, False)},
    }
