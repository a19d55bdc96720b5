import io

import numpy as np
import pytest
from matplotlib import pyplot

import tinygrad_cnn as torch
from tinygrad_cnn import models, nn, viz
from tinygrad_cnn.utils.data import DataLoader, TensorDataset
from tinygrad_cnn.viz.plots.projection import embed_features


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def cnn():
    return models.CNN9(channels=(3, 4), hidden=16)


@pytest.fixture
def digits():
    return torch.rand(12, 1, 28, 28), torch.arange(12) % 10


def get_images(figure):
    return [np.asarray(image.get_array()) for axes in figure.axes for image in axes.images]


def get_counts(figure):
    return [int(text.get_text()) for text in figure.axes[0].texts]


@pytest.mark.parametrize(
    "plot",
    [
        lambda model, data: viz.filters(model, "block2", count=2),
        lambda model, data: viz.feature_maps(model, data[0][0], "head.relu"),
        lambda model, data: viz.confusion_matrix(model, DataLoader(TensorDataset(*data), 5, shuffle=True)),
        lambda model, data: viz.worst_mistakes(model, data, 2, classes=[f"$\\bad{i}$" for i in range(10)]),
        lambda model, data: viz.saliency(model, data[0], count=2),
        lambda model, data: viz.projection(model, data, classes=[f"_$\\bad{i}$" for i in range(10)]),
    ],
)
def test_plot_displays_once_and_preserves_model_state(plot, cnn, digits):
    cnn.block1.eval()

    def get_state():
        tensors = [*cnn.state_dict().values(), torch.get_rng_state()]
        return [t.tolist() for t in tensors], [
            (m.training, bool(m._forward_hooks or m._forward_pre_hooks)) for m in cnn.modules()
        ]

    before = get_state()
    figure = plot(cnn, digits)
    assert get_state() == before and all(weight.grad is None for weight in cnn.parameters())
    assert pyplot.get_fignums() and figure._repr_mimebundle_()["image/png"].startswith(b"\x89PNG")
    assert not pyplot.get_fignums()


def test_filters_are_the_weights(cnn):
    weight = cnn.block1.conv.weight
    for figure in (viz.filters(cnn), viz.filters(cnn.block1.conv), viz.filters(weight)):
        np.testing.assert_array_equal(get_images(figure), weight.detach()[:, 0])
    assert np.shape(get_images(viz.filters(nn.Conv2d(3, 2, 5)))) == (2, 5, 5, 3)
    dense = nn.Sequential(nn.Linear(784, 64), nn.Linear(64, 2))
    assert np.shape(get_images(viz.filters(dense, count=3))) == (3, 28, 28)
    assert np.shape(get_images(viz.filters(dense, 1))) == (1, 2, 64)


@pytest.mark.parametrize("shape", [(28, 28), (1, 28, 28), (1, 1, 28, 28)])
def test_feature_maps_are_the_layer_output_before_in_place_ops(shape):
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(inplace=True))
    image = np.random.default_rng(0).random(shape)
    expected = model[0](torch.tensor(image).float().view(1, 1, 28, 28))[0].detach()
    maps = [array for array in get_images(viz.feature_maps(model, image, model[0])) if array.shape == (26, 26)]
    np.testing.assert_allclose(maps, expected, atol=1e-6)


def test_confusion_matrix_has_true_classes_as_rows():
    scores, labels = torch.eye(3)[[0, 1, 1, 2]] * 5, torch.tensor([0, 0, 1, 1])
    dataset = TensorDataset(scores, labels)
    dataset.classes = ["0 - zero", "cat", "dog"]
    for data in ((scores, labels), (scores.numpy(), labels.tolist()), (scores, torch.eye(3)[labels]), dataset):
        figure = viz.confusion_matrix(nn.Identity(), data)
        assert get_counts(figure) == [1, 1, 0, 0, 1, 1, 0, 0, 0] and "50.00%" in figure.get_suptitle()
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["0", "cat", "dog"]


def test_single_score_is_a_logit_unless_produced_by_sigmoid():
    ones = torch.ones(2, dtype=torch.long)
    assert get_counts(viz.confusion_matrix(nn.Identity(), (torch.tensor([[0.2], [0.9]]), ones))) == [0, 0, 0, 2]
    assert get_counts(viz.confusion_matrix(nn.Sigmoid(), (torch.tensor([[-1.0], [1.0]]), ones))) == [0, 0, 1, 1]
    for reshape in (torch.squeeze, torch.flatten, lambda x: x[:, 0], lambda x: x.unbind(1)[0]):
        model = nn.Sigmoid()
        model.register_forward_hook(lambda module, inputs, output, reshape=reshape: reshape(output))
        assert get_counts(viz.confusion_matrix(model, (torch.tensor([[-1.0], [1.0]]), ones))) == [0, 0, 1, 1]


def test_worst_mistakes_are_sorted_by_true_class_probability():
    probs, labels = torch.tensor([[0.6, 0.4], [0.1, 0.9], [0.01, 0.99], [0.8, 0.2]]), torch.tensor([1, 1, 0, 1])
    for scores in (probs, probs.log()):
        figure = viz.worst_mistakes(nn.Identity(), (scores, labels), count=2)
        assert [(axes.get_title(), axes.get_xlabel()) for axes in figure.axes] == [
            ("true 0", "predicted 1\n(99%)"),
            ("true 1", "predicted 0\n(80%)"),
        ]
    assert viz.worst_mistakes(nn.Identity(), (probs, probs.argmax(1))).get_suptitle().startswith("No mistakes")


def test_saliency_of_linear_model_is_its_weights():
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 3))
    with torch.no_grad():
        _, saliency_map = get_images(viz.saliency(model, torch.rand(8, 8), target=2))
    np.testing.assert_allclose(saliency_map, model[1].weight.detach()[2].abs().view(8, 8))


def test_projection_samples_uniformly_from_sorted_data():
    model = nn.Sequential(nn.Linear(4, 2), nn.Tanh(), nn.Linear(2, 3))
    x, labels = torch.randn(300, 4), torch.arange(300) // 100
    clusters = [cluster.get_offsets() for cluster in viz.projection(model, (x, labels), count=30).axes[0].collections]
    assert len(clusters) == 3 and sum(map(len, clusters)) == 30
    features = model[:2](x[200:]).detach().numpy()
    assert np.abs(features[:, None] - clusters[2]).sum(2).min(0).max() < 1e-5


@pytest.mark.parametrize("method", ["pca", "tsne"])
@pytest.mark.parametrize("width", [10, 200])
def test_embedding_preserves_clusters(method, width):
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    points = embed_features(rng.normal(size=(3, width))[labels] * 5 + rng.normal(size=(90, width)), method)
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(1)[:, 1]
    assert points.shape == (90, 2) and (labels[nearest] == labels).all()
    assert np.isfinite(embed_features(np.zeros((20, width)), method)).all()


@pytest.mark.parametrize("method", ["pca", "tsne"])
@pytest.mark.parametrize("shape", [(1, 5), (2, 5), (9, 1), (10, 1), (10, 3), (12, 300)])
def test_embedding_accepts_few_samples_or_features(method, shape):
    points = embed_features(np.random.default_rng(0).normal(size=shape), method)
    assert points.shape == (shape[0], 2) and np.isfinite(points).all()


@pytest.mark.parametrize(
    "history",
    [
        [{"epoch": 1, "train_loss": 0.5}, {"epoch": 2, "train_loss": 0.25}],
        {"loss": [torch.tensor(0.5, requires_grad=True), 0.25], "lr": [1]},
        np.array([0.5, 0.25]),
        "epoch,train_loss,val_loss\n1,0.5,\n2,0.25,\n",
        "My run\r\n\r\nEpoch;Train_Loss\r\n1;0,5\r\n;\r\n2;0,25\r\n",
    ],
)
def test_training_curves_accept_each_history_format(history, tmp_path):
    if isinstance(history, str):
        (tmp_path / "history.csv").write_bytes(history.encode())
        history = tmp_path / "history.csv"
    figure = viz.training_curves(history)
    figure.savefig(io.BytesIO())
    assert [line.get_xydata().tolist() for axes in figure.axes for line in axes.lines] == [[[1, 0.5], [2, 0.25]]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, x, y: viz.feature_maps(model, x, "conv1"), "its layers are block1, block1.conv"),
        (lambda model, x, y: viz.filters(model, "block1.relu"), "no convolution"),
        (lambda model, x, y: viz.saliency(model, x.byte()), "ToTensor"),
        (lambda model, x, y: viz.saliency(model, x, target=10), "from 0 to 9"),
        (lambda model, x, y: viz.confusion_matrix(model, x), "has no labels"),
        (lambda model, x, y: viz.confusion_matrix(y, y), "must be an nn.Module"),
        (lambda model, x, y: viz.confusion_matrix(model, (x, y[:3])), "12 images but 3 labels"),
        (lambda model, x, y: viz.confusion_matrix(model, (x, y - 1)), "label -1"),
        (lambda model, x, y: viz.confusion_matrix(model, (x, y), "ab"), "2 names, but there are 10 classes"),
        (lambda model, x, y: viz.worst_mistakes(model, (x[:0], y[:0])), "empty"),
        (lambda model, x, y: viz.projection(model, (x[:0], y[:0])), "empty"),
        (lambda model, x, y: viz.projection(model, (x, y), count=60000), "at most 5000"),
        (lambda model, x, y: viz.training_curves([]), "empty"),
        (lambda model, x, y: viz.training_curves({"val_loss": [1, "n/a"]}), "row 2: .* val_loss"),
    ],
)
def test_invalid_arguments_raise(call, message, cnn, digits):
    with pytest.raises((TypeError, ValueError), match=message):
        call(cnn, *digits)
    assert cnn.training
