"""Compares the effect of overriding a method of a module, an optimizer or a scheduler, and of invalid arguments."""

import io

import pytest
from support.differential import assert_same, torch

import tinygrad_cnn

LIBRARIES = pytest.mark.parametrize("lib", [torch, tinygrad_cnn], ids=["torch", "tinygrad_cnn"])
LAYER_ARGUMENTS = {
    **dict.fromkeys(["BatchNorm1d", "BatchNorm2d", "InstanceNorm2d", "LayerNorm", "PReLU"], (2,)),
    **dict.fromkeys(["Linear", "Embedding", "GroupNorm", "RNN", "GRU", "LSTM", "RNNCell", "LSTMCell"], (2, 2)),
    **dict.fromkeys(["Conv1d", "Conv2d", "ConvTranspose1d", "ConvTranspose2d"], (2, 2, 1)),
    "MultiheadAttention": (2, 1),
}


def fill_parameters(module):
    for parameter in module.parameters():
        parameter.data.fill_(0.25)


def create_sequences(lib, *shape):
    return lib.arange(float(lib.Size(shape).numel())).view(shape).sin()


@pytest.mark.parametrize("name", LAYER_ARGUMENTS)
def test_constructor_calls_reset_parameters(name):
    def run_program(lib):
        methods = {"reset_parameters": fill_parameters, "_reset_parameters": fill_parameters}
        options = {"affine": True} if name == "InstanceNorm2d" else {}
        return list(type("Layer", (getattr(lib.nn, name),), methods)(*LAYER_ARGUMENTS[name], **options).parameters())

    assert_same(run_program)


def test_batch_norm_calls_check_input_dim():
    def run_program(lib):
        class AnyRankBatchNorm(lib.nn.BatchNorm2d):
            def _check_input_dim(self, input):
                pass

        return AnyRankBatchNorm(2)(create_sequences(lib, 3, 2))

    assert_same(run_program)


def test_instance_norm_calls_an_overridden_forward_once_for_an_unbatched_input():
    def run_program(lib):
        class ShiftedNorm(lib.nn.InstanceNorm2d):
            def forward(self, input):
                return super().forward(input) + 1

        return ShiftedNorm(2)(create_sequences(lib, 2, 3, 3))

    assert_same(run_program)


@pytest.mark.parametrize("norm_first", [False, True])
def test_encoder_calls_overridden_blocks_and_passes_masks_by_keyword(norm_first):
    def run_program(lib):
        keywords = []

        class Layer(lib.nn.TransformerEncoderLayer):
            def _sa_block(self, x, attn_mask, key_padding_mask, is_causal=False):
                return super()._sa_block(x, attn_mask, key_padding_mask, is_causal) + x

            def _ff_block(self, x):
                return x.cos()

        encoder = lib.nn.TransformerEncoder(Layer(4, 2, 8, 0.0, norm_first=norm_first), 1, enable_nested_tensor=False)
        fill_parameters(encoder)
        for module in (encoder.layers[0], encoder.layers[0].self_attn):
            module.register_forward_pre_hook(lambda _, args, kwargs: keywords.append(list(kwargs)), with_kwargs=True)
        return encoder(create_sequences(lib, 3, 2, 4)), keywords

    assert_same(run_program)


@LIBRARIES
@pytest.mark.parametrize(
    "key_shape, value_shape, mask_shape",
    [
        *(((5, 2, 4), (5, 2, 4), shape) for shape in [(5,), (1, 5), (3, 1), (4, 1, 5), (2, 3, 5), (2, 2, 3, 5)]),
        ((5, 1, 4), (5, 1, 4), None),
        ((5, 2, 4), (5, 1, 4), None),
        ((5, 4), (5, 4), None),
    ],
)
def test_attention_broadcasts_neither_masks_nor_batches(lib, key_shape, value_shape, mask_shape):
    inputs = (lib.ones(shape) for shape in [(3, 2, 4), key_shape, value_shape])
    with pytest.raises((RuntimeError, AssertionError)):
        lib.nn.MultiheadAttention(4, 2)(*inputs, attn_mask=mask_shape and lib.zeros(mask_shape))


@pytest.mark.parametrize("source_lib", [torch, tinygrad_cnn])
@LIBRARIES
def test_version_of_a_module_reaches_load_from_state_dict(source_lib, lib):
    def create_model(lib, version):
        class Layer(lib.nn.Linear):
            _version = version

            def _load_from_state_dict(self, state_dict, prefix, local_metadata, *arguments):
                self.loaded_version = local_metadata.get("version")
                super()._load_from_state_dict(state_dict, prefix, local_metadata, *arguments)

        return lib.nn.Sequential(Layer(1, 1), lib.nn.BatchNorm1d(1))

    source_lib.save(create_model(source_lib, 3).state_dict(), stream := io.BytesIO())
    (model := create_model(lib, 4)).load_state_dict(lib.load(io.BytesIO(stream.getvalue())))
    assert model[0].loaded_version == 3


@LIBRARIES
def test_backward_hook_warns_about_an_output_that_it_cannot_intercept(lib):
    layer = lib.nn.Identity()
    layer.register_full_backward_hook(lambda *_: None)
    with pytest.warns(UserWarning, match="backward hooks"):
        layer([lib.ones(1, requires_grad=True)])


def test_parameter_dict_sorts_an_update():
    def run_program(lib):
        parameters = lib.nn.ParameterDict({"d": lib.ones(1), "c": lib.ones(1)})
        parameters.update({"b": lib.ones(1), "a": lib.ones(1)})
        return list(parameters)

    assert_same(run_program)


@LIBRARIES
def test_load_state_dict_calls_setstate_of_an_optimizer(lib):
    class Optimizer(lib.optim.SGD):
        def __setstate__(self, state):
            super().__setstate__(state)
            self.param_groups[0].setdefault("clip_value", 2)

    optimizer = Optimizer([lib.ones(1)])
    optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.param_groups[0]["clip_value"] == 2


def test_schedulers_call_overridden_methods():
    def run_program(lib):
        class Cyclic(lib.optim.lr_scheduler.CyclicLR):
            def scale_fn(self, x):
                return 1 / (1 + x)

        class Plateau(lib.optim.lr_scheduler.ReduceLROnPlateau):
            def _is_better(self, value, best):
                return value == 3

            def _reduce_lr(self, epoch):
                self.optimizer.param_groups[0]["lr"] = 1 / epoch

        cyclic = Cyclic(lib.optim.SGD([lib.ones(1)]), 0.1, 1.0, 2)
        plateau = Plateau(lib.optim.SGD([lib.ones(1)]), patience=1)
        return [cyclic.step() or plateau.step(i) or cyclic.get_last_lr() + plateau.get_last_lr() for i in range(9)]

    assert_same(run_program)


@LIBRARIES
@pytest.mark.filterwarnings("ignore:Detected call")
def test_invalid_schedules_raise(lib):
    schedulers, optimizer = lib.optim.lr_scheduler, lib.optim.SGD([lib.ones(1)])
    with pytest.raises(ValueError, match="step_size"):
        schedulers.StepLR(optimizer, -1)
    scheduler = schedulers.LambdaLR(optimizer, lambda epoch: 1.0)
    with pytest.raises(ValueError, match="ReduceLROnPlateau"):
        schedulers.SequentialLR(optimizer, [scheduler, schedulers.ReduceLROnPlateau(optimizer)], [2])
    optimizer.add_param_group({"params": [lib.ones(1)]})
    with pytest.raises(ValueError):
        scheduler.step()
