"""The networks that the benchmarks train, written once for whichever library `torch` names."""

import random

import torch
from torch import nn
from torch.nn import functional as F

DIGIT_SHAPE = (1, 28, 28)
TEXT_SHAPE = (32,)  # an input of this shape holds character indices
CHARACTER_COUNT = 65


def build_conv_block(inputs, outputs, kernel, stride=1, padding=0, *, groups=1, norm=False, pool=False):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=not norm)  # as in models.CNN9
    return [conv, *[nn.BatchNorm2d(outputs)] * norm, nn.ReLU(), *[nn.MaxPool2d(2)] * pool]


def build_dense_layers(*sizes):
    layers = [nn.Flatten()]
    for inputs, outputs in zip(sizes, sizes[1:]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return layers[:-1]


def build_cnn9(norm=True):
    features = [*build_conv_block(1, 32, 5, norm=norm, pool=True), *build_conv_block(32, 64, 5, norm=norm, pool=True)]
    return nn.Sequential(
        *features, *build_dense_layers(1024, 512), nn.ReLU(), nn.Dropout(0.3), nn.Linear(512, 10)
    ), DIGIT_SHAPE


def build_lenet5():
    features = [
        *build_conv_block(1, 6, 5, 1, 2, pool=True),
        *build_conv_block(6, 16, 5, pool=True),
        *build_conv_block(16, 120, 5),
    ]
    return nn.Sequential(*features, *build_dense_layers(120, 84, 10)), DIGIT_SHAPE


def build_strided_net():
    features = [
        *build_conv_block(1, 16, 3, 2, 1),
        *build_conv_block(16, 32, 5, 1, 2, pool=True),
        *build_conv_block(32, 20, 5, 1, 2),
    ]
    return nn.Sequential(*features, *build_dense_layers(720, 30, 10)), (1, 24, 24)


def build_two_conv_net():
    features = [*build_conv_block(1, 16, 5, 1, 2, pool=True), *build_conv_block(16, 32, 5, 1, 2, pool=True)]
    return nn.Sequential(*features, *build_dense_layers(1568, 10)), DIGIT_SHAPE


def build_3x3_stack():
    first = [*build_conv_block(3, 32, 3, 1, 1, norm=True), *build_conv_block(32, 32, 3, 1, 1, norm=True, pool=True)]
    second = [*build_conv_block(32, 64, 3, 1, 1, norm=True), *build_conv_block(64, 64, 3, 1, 1, norm=True, pool=True)]
    return nn.Sequential(*first, *second, *build_dense_layers(4096, 128, 10)), (3, 32, 32)


def build_odd_channel_net():
    return nn.Sequential(
        *build_conv_block(3, 7, 5, pool=True), *build_conv_block(7, 19, 3, pool=True), *build_dense_layers(684, 50, 10)
    ), (3, 32, 32)


def build_wide_kernel_net():
    features = [*build_conv_block(3, 24, 7, 2, 3), *build_conv_block(24, 48, 1), *build_conv_block(48, 48, 3, 2, 1)]
    return nn.Sequential(*features, *build_dense_layers(3072, 10)), (3, 32, 32)


def build_depthwise_net():
    layers = build_conv_block(1, 32, 3, 1, 1)
    for inputs in (32, 64):
        layers += [
            *build_conv_block(inputs, inputs, 3, 1, 1, groups=inputs, norm=True),
            *build_conv_block(inputs, 64, 1, pool=True),
        ]
    return nn.Sequential(*layers, *build_dense_layers(3136, 10)), DIGIT_SHAPE


def build_transposed_conv_net():
    decoder = [nn.ConvTranspose2d(32, 16, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(16, 1, 4, 2, 1), nn.Sigmoid()]
    return nn.Sequential(
        *build_conv_block(1, 16, 3, 2, 1), *build_conv_block(16, 32, 3, 2, 1), *decoder, *build_dense_layers(784, 10)
    ), DIGIT_SHAPE


def build_mlp():
    return nn.Sequential(*build_dense_layers(784, 512, 256, 10)), DIGIT_SHAPE


def build_bp_network():
    return nn.Sequential(nn.Linear(2, 8), nn.Sigmoid(), nn.Linear(8, 10)), (2,)


class Functional(nn.Module):
    """Two 3x3 convolutions, with everything else called as a function."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 32, 3), nn.Conv2d(32, 64, 3)
        self.hidden, self.head = nn.Linear(9216, 128), nn.Linear(128, 10)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.second(F.relu(self.first(x)))), 2)
        x = torch.flatten(F.dropout(x, 0.25, self.training), 1)
        return F.log_softmax(self.head(F.dropout(F.relu(self.hidden(x)), 0.5, self.training)), dim=1)


class Branches(nn.Module):
    """Several layers on one input, with their outputs joined by `join`."""

    def __init__(self, join, *branches):
        super().__init__()
        self.join, self.branches = join, nn.ModuleList(nn.Sequential(*layers) for layers in branches)

    def forward(self, x):
        return F.relu(self.join([branch(x) for branch in self.branches]))


def build_resnet():
    def build_block(width):
        layers = [
            *build_conv_block(width, width, 3, 1, 1, norm=True),
            *build_conv_block(width, width, 3, 1, 1, norm=True)[:-1],
        ]
        return Branches(lambda outputs: outputs[0] + outputs[1], layers, [])

    features = [
        *build_conv_block(3, 16, 3, 1, 1, norm=True),
        build_block(16),
        *build_conv_block(16, 32, 3, 2, 1),
        build_block(32),
    ]
    return nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), *build_dense_layers(32, 10)), (3, 32, 32)


def build_inception_net():
    branches = ([nn.Conv2d(10, outputs, size, padding="same")] for outputs, size in [(16, 1), (24, 3), (24, 5)])
    block = Branches(lambda outputs: torch.cat(outputs, 1), *branches)
    return nn.Sequential(
        *build_conv_block(1, 10, 5, pool=True), block, nn.MaxPool2d(2), *build_dense_layers(2304, 10)
    ), DIGIT_SHAPE


def build_discriminator():
    layers = [nn.Conv2d(1, 32, 4, 2, 1), nn.LeakyReLU(0.2), nn.Conv2d(32, 64, 4, 2, 1), nn.BatchNorm2d(64)]
    return nn.Sequential(*layers, nn.LeakyReLU(0.2), nn.Conv2d(64, 10, 7), nn.Flatten()), DIGIT_SHAPE


def build_group_norm_net():
    def build_block(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, 1, 1), nn.GroupNorm(4, outputs), nn.ELU(), nn.MaxPool2d(2)

    return nn.Sequential(*build_block(1, 16), *build_block(16, 32), *build_dense_layers(1568, 10)), DIGIT_SHAPE


class Recurrent(nn.Module):
    """An LSTM whose time steps are the rows of a digit."""

    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(28, 128, batch_first=True), nn.Linear(128, 10)

    def forward(self, x):
        return self.head(self.lstm(x[:, 0])[0][:, -1])


class Transformer(nn.Module):
    """A two-layer encoder whose tokens are the rows of a digit."""

    def __init__(self):
        super().__init__()
        self.projection, self.positions = nn.Linear(28, 64), nn.Parameter(torch.zeros(28, 64))
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 2)
        self.head = nn.Linear(64, 10)

    def forward(self, x):
        return self.head(self.encoder(self.projection(x[:, 0]) + self.positions).mean(1))


def build_character_model():
    """Return an MLP that predicts a character from the embeddings of the 32 before it."""
    layers = [nn.Embedding(CHARACTER_COUNT, 32), nn.Flatten(), nn.Linear(1024, 256), nn.Tanh()]
    return nn.Sequential(*layers, nn.Linear(256, CHARACTER_COUNT)), TEXT_SHAPE


def build_average_pooling_lenet():
    first = [nn.Conv2d(1, 6, 5, padding=2), nn.Tanh(), nn.AvgPool2d(2)]
    second = [nn.Conv2d(6, 16, 5), nn.Tanh(), nn.AvgPool2d(2)]
    return nn.Sequential(*first, *second, *build_dense_layers(400, 120, 84, 10)), DIGIT_SHAPE


def build_upsampling_autoencoder():
    encoder = [*build_conv_block(1, 16, 3, 1, 1, pool=True), *build_conv_block(16, 8, 3, 1, 1, pool=True)]
    decoder = [
        nn.Upsample(scale_factor=2),
        *build_conv_block(8, 16, 3, 1, 1),
        nn.Upsample(scale_factor=2, mode="bilinear"),
    ]
    return nn.Sequential(
        *encoder, *decoder, nn.Conv2d(16, 1, 3, 1, 1), nn.Sigmoid(), *build_dense_layers(784, 10)
    ), DIGIT_SHAPE


def build_random_net(seed):
    generator = random.Random(seed)
    shape = generator.choice([DIGIT_SHAPE, (3, 32, 32)])
    layers, channels, size = [], shape[0], shape[1]
    for _ in range(generator.randint(2, 4)):
        outputs, kernel = generator.randint(6, 72), generator.choice([1, 3, 3, 5, 7])
        stride = generator.choice([1, 1, 2]) if size > 6 else 1
        size = (size - 1) // stride + 1
        pool = size > 6 and generator.random() < 0.6
        layers += build_conv_block(
            channels, outputs, kernel, stride, kernel // 2, norm=generator.random() < 0.5, pool=pool
        )
        channels, size = outputs, size // (1 + pool)
    return nn.Sequential(*layers, *build_dense_layers(channels * size * size, generator.randint(20, 200), 10)), shape


BUILT_IN = {
    "CNN9": build_cnn9,
    "CNN9, no batch norm": lambda: build_cnn9(norm=False),
    "LeNet5": build_lenet5,
    "TwoConvNet": build_two_conv_net,
    "StridedNet": build_strided_net,
}
OTHERS = {
    "3x3 stack, colour": build_3x3_stack,
    "odd channel counts": build_odd_channel_net,
    "7x7, 1x1 and strides": build_wide_kernel_net,
    "depthwise": build_depthwise_net,
    "transposed convolution": build_transposed_conv_net,
    "functional code": lambda: (Functional(), DIGIT_SHAPE),
    "residual": build_resnet,
    "branches, joined": build_inception_net,
    "4x4 strides, leaky ReLU": build_discriminator,
    "group norm, ELU": build_group_norm_net,
    "MLP": build_mlp,
    "small MLP": lambda: (nn.Sequential(*build_dense_layers(784, 128, 64, 10)), DIGIT_SHAPE),
    "LSTM": lambda: (Recurrent(), DIGIT_SHAPE),
    "transformer encoder": lambda: (Transformer(), DIGIT_SHAPE),
    "character model": build_character_model,
    "LeNet, average pooling": build_average_pooling_lenet,
    "upsampling autoencoder": build_upsampling_autoencoder,
    "BPNetwork": build_bp_network,
}
