"""`freeze`: an inference copy with batch norms folded and filters packed."""

import copy
import pickle
from functools import partial

import pytest
import torch
from models import FORWARDS, SmallResNet, with_forward
from support import assert_close, gradients, judge_of, operators_in, randn, shaken, stock_layers_in
from torch import nn
from torch.nn.utils import parametrizations, prune

from trivet.torch import convert, freeze, report

pytestmark = pytest.mark.usefixtures("any_size")


@pytest.fixture
def judge():
    return judge_of(shaken(SmallResNet())).eval()


@pytest.mark.parametrize("name", [name for name in FORWARDS if "checkpoint" not in name])
def test_ways_to_write_a_forward(name):
    judge = judge_of(shaken(with_forward(FORWARDS[name]))).eval()
    frozen, x = freeze(judge), randn(3, 4, 8, 8)
    for given in (x, -x):
        torch.manual_seed(0)
        y = frozen(given)
        torch.manual_seed(0)
        assert_close(y, judge(given))


def test_any_batch_and_image_size(judge):
    frozen = freeze(copy.deepcopy(judge).float())
    for shape in [(1, 4, 9, 9), (5, 4, 20, 7), (1, 4, 9, 9)]:
        with torch.inference_mode():
            x = torch.randn(shape)
            assert_close(frozen(x), judge(x.double()))
            assert stock_layers_in(partial(frozen, x)) == set()
    assert not operators_in(partial(frozen, torch.randn(2, 4, 8, 8)))["pack_filter"]
    assert [steps[-1] for steps in report(frozen).fused.values()] == [
        *["folded and packed"] * 6,
        "packed",
    ]


def test_the_report_follows_a_scale_that_cannot_be_folded():
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1)).eval()
    frozen, x = freeze(model), torch.randn(2, 4, 8, 8)
    for scale, last_step in [(2.0**40, "not folded"), (2.0, "folded and packed")]:
        with torch.no_grad():
            model[1].weight.fill_(scale)
            frozen[1].weight.fill_(scale)
            assert_close(frozen(x), model(x))
        assert report(frozen).fused["0"] == ["conv", "batch_norm", last_step]


def test_the_report_does_not_give_pytorch_what_a_graph_ran():
    layers = nn.Conv2d(4, 4, 3), nn.MaxPool2d(2), nn.Tanh(), nn.Flatten(), nn.Softsign()
    frozen = freeze(nn.Sequential(*layers))
    frozen(torch.randn(2, 4, 8, 8))
    assert report(frozen).left == {"4": "Softsign"}


def test_the_original_is_untouched_and_independent(judge):
    model, x = copy.deepcopy(judge).train(), randn(2, 4, 8, 8)
    frozen = freeze(model)
    assert model.training
    assert type(model.features[0]) is nn.Conv2d
    model.features[0].weight.data.zero_()
    assert_close(frozen(x), judge(x))
    assert not frozen(x).requires_grad
    assert_close(freeze(convert(copy.deepcopy(judge)))(x), judge(x))


@pytest.mark.parametrize("assign", [False, True])
def test_loading_and_casting_fold_again(judge, assign):
    frozen, x = freeze(SmallResNet()), randn(2, 4, 8, 8)
    frozen(x.float())
    frozen.double()(x)
    frozen.load_state_dict(judge.state_dict(), assign=assign)
    assert_close(frozen(x), judge(x))
    for each in (frozen, judge):
        each.load_state_dict({"features.1.running_mean": torch.ones(8)}, strict=False)
    assert_close(frozen(x), judge(x))


WRITES = {
    "through data": lambda conv, norm: conv.weight.data.mul_(2),
    "of data": lambda conv, norm: setattr(conv.weight, "data", conv.weight.data.mT),
    "through NumPy": lambda conv, norm: norm.bias.detach().numpy().fill(1),
    "of statistics": lambda conv, norm: nn.functional.batch_norm(
        torch.ones(2, 4, 3).double(), norm.running_mean, norm.running_var, training=True
    ),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_that_pytorch_does_not_count_folds_again(name):
    conv = nn.Conv2d(4, 4, 3)  # used twice, with and without a norm
    judge = nn.Sequential(conv, nn.BatchNorm2d(4), conv).double().eval()
    frozen, x = freeze(judge), randn(2, 4, 8, 8)
    for _ in range(2):
        assert_close(frozen(x), judge(x))
        assert operators_in(lambda: frozen(x)) == {"conv": 2}
        for each in (frozen, judge):
            WRITES[name](each[0], each[1])


def test_weights_in_shared_memory(judge):
    frozen, x = freeze(judge), randn(2, 4, 8, 8)
    frozen(x)
    assert_close(frozen.share_memory()(x), judge(x))
    assert not operators_in(lambda: frozen(x))["pack_filter"]


COMPUTED = {
    "weight norm": parametrizations.weight_norm,
    "spectral norm": parametrizations.spectral_norm,
    "weight norm as a hook": nn.utils.weight_norm,
    "spectral norm as a hook": nn.utils.spectral_norm,
    "pruning": lambda conv: prune.l1_unstructured(conv, "weight", 0.5),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", COMPUTED)
def test_a_computed_filter_is_folded_and_follows_its_parameters(name):
    def model():
        conv = COMPUTED[name](nn.Conv2d(4, 6, 3).double())
        result = shaken(nn.Sequential(conv, nn.BatchNorm2d(6), nn.ReLU())).double()
        result(x)
        return result.eval()

    x = randn(2, 4, 8, 8)
    frozen = freeze(judge := model())
    assert_close(frozen(x), judge(x))
    assert operators_in(lambda: frozen(x)) == {"conv": 1}
    for assign in (False, True):
        frozen.load_state_dict((other := model()).state_dict(), assign=assign)
        assert_close(frozen(x), other(x))


class WrittenOut(nn.Module):
    """A batch norm as arithmetic on buffers."""

    def __init__(self, forward, channels=4):
        super().__init__()
        self.function = forward
        for name in ("a", "b"):
            self.register_buffer(name, torch.rand(channels) + 0.5)

    def forward(self, x):
        return self.function(x, self.a.reshape(1, -1, 1, 1), self.b[:, None, None])


@pytest.mark.parametrize(
    ("forward", "folds"),
    [
        (lambda x, a, b: x * (a + 1e-5).rsqrt() + (b - a * b), True),
        (lambda x, a, b: 2 * ((x - b) / a.sqrt()) + 1, True),
        (lambda x, a, b: a / (x + 9) - b, False),
        (lambda x, a, b: x * a.flatten() + b, False),  # along the last axis
        (lambda x, a, b: x * a.mul_(2) + b, False),
    ],
)
@pytest.mark.parametrize("conv", [nn.Conv2d, partial(nn.ConvTranspose2d, groups=2)])
def test_a_norm_written_as_arithmetic(conv, forward, folds):
    judge = nn.Sequential(conv(4, 4, 1), WrittenOut(forward), nn.ReLU()).double()
    frozen, x = freeze(judge), randn(2, 4, 4, 4)
    for _ in range(2):
        assert_close(frozen(x), judge(x))
    assert ("relu" in report(frozen).fused["0"]) == folds


def test_exclude(judge):
    frozen, x = freeze(judge, exclude=judge.features[4]), randn(2, 4, 8, 8)
    assert_close(frozen(x), judge(x))
    assert operators_in(lambda: frozen(x))["conv"] == 4


def test_copies(judge):
    frozen, x = freeze(judge), randn(2, 4, 8, 8)
    y = frozen(x)
    assert torch.equal(copy.deepcopy(frozen)(x), y)
    assert torch.equal(pickle.loads(pickle.dumps(frozen))(x), y)


def test_freezing_within_inference_mode(judge):
    with torch.inference_mode():
        assert_close(freeze(judge)(x := randn(2, 4, 8, 8)), judge(x))


def test_the_input_still_has_a_gradient(judge):
    _, dy, (expected,) = gradients(judge, [x := randn(2, 4, 8, 8)])
    assert_close(gradients(freeze(judge), [x], dy)[2][0], expected)


@pytest.mark.parametrize("cast", [False, True], ids=["autocast", "cast"])
def test_bfloat16(judge, cast):
    x, dtype = randn(2, 4, 8, 8), torch.bfloat16 if cast else torch.float32
    with torch.autocast("cpu", enabled=not cast):
        y = freeze(judge.features).to(dtype)(x.to(dtype))
    assert y.dtype == torch.bfloat16
    assert_close(y, judge.features(x), 0.03)


def test_a_norm_without_running_statistics_is_not_folded():
    judge = nn.Sequential(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3, track_running_stats=False)).double()
    assert_close(freeze(judge)(x := randn(4, 2, 5)), judge(x))


def test_training_is_refused(judge):
    with pytest.raises(RuntimeError, match="frozen model is for inference"):
        freeze(judge).train()(randn(2, 4, 8, 8))


class Excited(nn.Module):
    """Most kinds of node that a run can have, with a result that leaves it half-way."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(4, 8, 3, 2), nn.BatchNorm2d(8), nn.Hardswish(True))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(16, 3))

    def forward(self, x):
        x = self.stem(x)
        y = torch.cat((1 - x * self.gate(x), x / 3), 1)
        return y, self.head(y.relu().mean((2, 3), keepdim=True))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_neighbouring_layers_run_as_one_graph(memory_format):
    model = shaken(Excited()).eval()
    frozen = freeze(model)

    def check(shape):
        x = torch.randn(shape).contiguous(memory_format=memory_format)
        with torch.no_grad():
            for found, expected in zip(frozen(x), model(x), strict=True):
                assert_close(found, expected)
                assert found.stride() == expected.stride()
        return x

    for shape in [(2, 4, 9, 9), (3, 4, 12, 7)]:
        x = check(shape)
    with torch.no_grad(), torch.profiler.profile() as profile:
        frozen(x)
    assert [e.name for e in profile.events() if "trivet::" in e.name] == ["trivet::graph"]

    for each in (model, frozen):
        each.stem[1].running_var.data.mul_(2)
    check((2, 4, 9, 9))
    for each in (model, frozen):
        each.gate[1].weight.data = torch.ones(8, 8, 1, 1)
    x = check((3, 4, 12, 7)).requires_grad_()
    assert_close(*(torch.autograd.grad(each(x)[1].sum(), x)[0] for each in (frozen, model)))
