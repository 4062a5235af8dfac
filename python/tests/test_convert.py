"""`convert`: what goes to Trivet, its options, and what is done to a model afterwards."""

import copy
import gc
import gzip
import inspect
import io
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from unittest import mock

import pytest
import torch
from models import FORWARDS, SmallResNet, TinyResNet, with_forward
from support import (
    assert_close,
    assert_same_step,
    judge_of,
    operators_in,
    randn,
    shaken,
    stock_layers_in,
)
from torch import nn
from torch.nn.utils import parametrizations, prune

from trivet.torch import convert, freeze, functional, report, revert
from trivet.torch._library import library

pytestmark = pytest.mark.usefixtures("any_size")
GAIN = 1


def pair(model=None, **options):
    judge = judge_of(shaken(SmallResNet() if model is None else model))
    return convert(copy.deepcopy(judge), **options), judge


def image():
    return randn(3, 4, 8, 8)


@pytest.mark.parametrize("options", [{}, {"fuse": False}, {"channels_last": False}], ids=str)
def test_options(options):
    model, judge = pair(**options)
    assert_same_step(model, judge, image())
    assert bool(report(model).fused) == options.get("fuse", True)
    assert bool(stock_layers_in(lambda: model(image()))) != options.get("fuse", True)


def test_lists_keywords_and_literals_as_arguments():
    def forward(self, x, skip=None, *, gain=1):
        x = x if isinstance(x, torch.Tensor) else sum(x)
        return gain * (self.block(x) if skip is None else self.block(x) + skip)

    (model, judge), a, b = pair(with_forward(forward)), image(), image()
    for args, kwargs in [
        ([a], {}),
        ([[a, b]], {}),
        ([a, None], {"gain": 2}),
        ([], {"skip": a, "x": b}),
    ]:
        assert_close(model(*args, **kwargs), judge(*args, **kwargs))
        assert report(model).fused == {"conv": ["conv", "batch_norm", "relu"]}


def test_a_forward_may_change_its_list():
    def forward(self, maps):
        maps.append(self.block(maps[0]))
        return maps[0]

    pair(with_forward(forward))[0](maps := [image()])
    assert [type(each) for each in maps] == [torch.Tensor] * 2


def test_parameters_and_keys_stay():
    model = SmallResNet()
    before = model.state_dict(keep_vars=True)
    assert convert(convert(model)) is model
    after = model.state_dict(keep_vars=True)
    assert list(before) == list(after)
    assert all(before[key] is after[key] for key in before)
    assert list(inspect.signature(model.forward).parameters) == ["x"]


def test_nothing_of_a_resnet_is_left_to_pytorch():
    model, _ = pair()
    assert stock_layers_in(lambda: model(image()).sum().backward()) == set()
    found = report(model)
    assert found.fused == {
        "features.0": ["conv", "batch_norm", "relu6"],
        "features.4.conv1": ["conv", "batch_norm", "relu"],
        "features.4.conv2": ["conv", "batch_norm", "add", "relu"],
        "features.5.conv1": ["conv", "batch_norm", "relu"],
        "features.5.conv2": ["conv", "batch_norm"],
        "features.5.shortcut.0": ["conv", "batch_norm", "add", "relu"],
    }
    assert (found.left, found.unfused) == ({}, {})
    assert "conv + batch_norm + add + relu: features.4.conv2" in str(found)


def test_the_profiler_shows_our_calls():
    model, _ = pair()
    assert operators_in(lambda: model(image()).sum().backward()) == {
        name + suffix: count
        for name, count in {
            "conv": 6,
            "batch_norm": 6,
            "pool": 2,
            "softmax": 1,
            "matmul": 1,
        }.items()
        for suffix in ("", "_backward")
    }


def test_autograd_adds_into_our_gradients_in_place():
    x, weight = randn(2, 3, 4, 4).requires_grad_(), randn(3, 3, 1, 1)
    u = x + 0
    loss = (functional.conv2d(u, weight) * functional.conv2d(u, weight)).sum()
    assert "add" not in operators_in(loss.backward, "aten::")


def test_the_backend_runs_the_same_calls():
    model, judge = pair()
    compiled = torch.compile(judge, backend="trivet", fullgraph=True)
    assert operators_in(lambda: compiled(image())) == operators_in(lambda: model(image()))


def test_the_backend_takes_a_mode_and_names_an_unknown_option():
    model, judge = pair()
    compiled = torch.compile(judge, backend="trivet", mode="max-autotune")
    assert operators_in(lambda: compiled(image())) == operators_in(lambda: model(image()))
    with pytest.raises(Exception, match=r"options has \['fused'\]"):
        torch.compile(judge, backend="trivet", options={"fused": False})(image())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("prepare", [convert, freeze])
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("compiler", ["TorchScript", "torch.compile"])
def test_modules_that_pytorch_has_compiled(prepare, whole, compiler):
    model, x = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4)).eval(), image().float()
    expected = model(x)
    if compiler == "torch.compile":
        compiled = torch.compile(model, backend="eager")
    elif hasattr(torch.jit, "trace"):
        compiled = torch.jit.script(model)
    else:
        pytest.skip("this PyTorch has no TorchScript")
    prepared = prepare(compiled if whole else nn.ModuleDict({"part": compiled}))
    torch.testing.assert_close((prepared if whole else prepared["part"])(x), expected)
    found = report(prepared)
    assert found.unfused["" if whole else "part"].startswith(f"{compiler} runs it")
    assert not found.left and not found.replaced


def test_a_wrapper_of_a_converted_model_is_not_reported_as_unconverted():
    model = convert(nn.DataParallel(SmallResNet()))
    model(image().float())
    assert report(model).replaced and not report(model).unfused


def test_without_a_graph_the_layers_and_children_run_on_trivet():
    model = with_forward(lambda self, x: self.inner(self.block(x)) if x.sum() < 1e9 else x)
    model.inner = SmallResNet()
    model, judge = pair(model)
    assert_same_step(model, judge, image())
    assert stock_layers_in(lambda: model(image())) == {"relu"}
    found = report(model)
    assert "Dynamo cannot trace it" in found.unfused[""]
    assert found.replaced["conv"] == "Conv2d"
    assert "up" not in found.replaced
    assert len(found.fused) == 6


def test_the_report_is_of_the_latest_call():
    model, _ = pair()
    assert not report(model).replaced
    model(image())
    assert len(report(model).replaced) == 16
    with torch.autograd.forward_ad.dual_level():
        assert not operators_in(lambda: model(image()))
    assert not report(model).replaced
    assert "forward-mode" in report(model).reasons["features.0"]


def test_the_report_names_the_functions_that_are_left():
    for name, functions in {"concatenation": ["cat"], "functions": ["mul"]}.items():
        model, _ = pair(with_forward(FORWARDS[name]))
        model(image())
        assert report(model).functions == {"": functions}


def test_a_bad_call_does_not_end_the_fusion():
    model, _ = pair()
    with pytest.raises(RuntimeError, match="expected input"):
        model(randn(3, 5, 8, 8))
    model(image())
    assert not report(model).unfused


@pytest.mark.parametrize("by", ["name", "object", "class"])
def test_exclude(by):
    model = shaken(SmallResNet()).double()
    judge, block = copy.deepcopy(model), model.features[4]
    block.__class__ = kind = type("Special", (type(block),), {})
    convert(model, exclude=[{"name": "features.4", "object": block, "class": kind}[by]])
    assert_same_step(model, judge, image())
    assert operators_in(lambda: model(image()))["conv"] == 4
    assert report(model).reasons["features.4.conv1"] == "it is excluded"
    assert not operators_in(lambda: block(randn(3, 8, 4, 4)))


def test_exclude_names_its_faults():
    with pytest.raises(ValueError, match="'tail', which is no module"):
        convert(SmallResNet(), exclude="tail")
    with pytest.raises(TypeError, match="exclude has 3"):
        convert(SmallResNet(), exclude=[3])


@pytest.mark.parametrize("sync", [False, True])
def test_revert(sync):
    def outline(model):
        return [(type(each), sorted(vars(each))) for each in model.modules()]

    model = nn.Sequential(SmallResNet().features, nn.SyncBatchNorm(12))
    before, x = outline(model), image().float()
    convert(model, sync_batch_norm=sync)(x)
    assert revert(model) is model
    assert outline(model) == before
    assert not operators_in(lambda: model(x))


def test_small_inputs_are_left_alone_until_larger_ones_come(monkeypatch):
    monkeypatch.undo()
    model = convert(nn.Sequential(nn.Conv2d(8, 16, 3), nn.ReLU(), nn.MaxPool2d(2)))
    for batch in (1, 2, 256, 1):
        calls = operators_in(lambda batch=batch: model(torch.randn(batch, 8, 12, 12)))
        assert calls["conv"] == len(report(model).fused) == (batch == 256)
    assert report(model).reasons["0"] == "it is too small to gain"


def test_a_model_of_small_dense_layers_is_not_touched(monkeypatch):
    monkeypatch.undo()
    model = convert(nn.Sequential(nn.Linear(4, 4), nn.Softmax(1)))
    assert vars(model).keys() == vars(nn.Sequential()).keys()
    assert report(model).left == {"0": "Linear", "1": "Softmax"}


def test_training_with_a_fused_optimiser():
    model, judge = pair()
    optimisers = [torch.optim.SGD(m.parameters(), 0.01, 0.9, fused=True) for m in (model, judge)]
    for step in range(6):
        training = step % 3 < 2
        assert_same_step(model.train(training), judge.train(training), image(), bound=1e-9)
        for optimiser in optimisers:
            optimiser.step()


def replace_stem(model):
    model.features[0] = nn.Conv2d(4, 8, 5, padding=2).double()


def replace_activation(model):
    model.features[4].relu = nn.Tanh()


def set_data(model):
    model.features[0].weight.data = randn(8, 4, 3, 3)
    model.features[1].running_var.data.mul_(2)


def set_attributes(model):
    model.features[1].eps, model.features[0].stride = 0.5, (2, 2)
    model.features[2].max_val = 1.0


def assign_state(model):
    model.load_state_dict(shaken(TinyResNet()).double().state_dict(), assign=True)


CHANGES = {
    "bias added": lambda m: setattr(m.features[4].conv1, "bias", nn.Parameter(randn(6))),
    "one norm in eval": lambda m: m.features[4].bn2.eval(),
    "weights held": lambda m: m.features[:5].requires_grad_(False),
    "forward hook": lambda m: m.features[4].conv1.register_forward_hook(lambda _, x, y: y * y),
    "pre-hook": lambda m: m.features[4].bn2.register_forward_pre_hook(lambda _, x: x[0].sin()),
    "backward hook": lambda m: m.features[0].register_full_backward_hook(lambda _, d, y: (-d[0],)),
    "weight norm": lambda m: parametrizations.weight_norm(m.features[4].conv1),
    "pruning": lambda m: prune.l1_unstructured(m.features[4].conv2, "weight", 0.5),
    "channels last": lambda m: m.to(memory_format=torch.channels_last),
} | {
    f.__name__: f
    for f in (replace_stem, replace_activation, set_data, set_attributes, assign_state)
}


@pytest.mark.parametrize("name", CHANGES)
def test_changes_to_the_model_take_effect(name):
    model, judge = pair(TinyResNet())
    assert_same_step(model, judge, image())
    for each in (model, judge):
        torch.manual_seed(2)
        CHANGES[name](each)
    assert_same_step(model, judge, image())


def test_settings_outside_modules_take_effect(monkeypatch):
    def forward(self, x):
        return GAIN * (self.block(x) + x if self.settings.skip else self.block(x))

    model, judge = pair(with_forward(forward))
    assert_same_step(model, judge, image())
    model.settings.skip = judge.settings.skip = False
    assert_same_step(model, judge, image())
    monkeypatch.setitem(globals(), "GAIN", 2)
    assert_same_step(model, judge, image())
    assert report(model).fused


@pytest.mark.parametrize("place", ["attribute", "record", "nested list", "closure"])
def test_side_effects_happen_once_per_call(place):
    seen = []
    keep = {
        "attribute": lambda self, y: setattr(self, "log", {"seen": [*self.log["seen"], y]}),
        "record": lambda self, y: self.settings.seen.append(y),
        "nested list": lambda self, y: self.log["seen"].append(y),
        "closure": lambda self, y: seen.append(y),
    }[place]

    def forward(self, x):
        keep(self, y := self.block(x))
        return y

    model = convert(with_forward(forward).double())
    model.log, model.settings.seen = {"seen": []}, []
    results = [model(image()) for _ in range(3)]
    kept = seen + model.log["seen"] + model.settings.seen
    assert [type(each) for each in kept] == [torch.Tensor] * 3
    assert all(map(torch.equal, kept, results))


def test_a_model_that_keeps_changing_runs_as_single_layers():
    model, judge = pair(with_forward(lambda self, x: self.block(x) * len(self.label)))
    for step in range(10):
        model.label = judge.label = "x" * step
        assert_close(model(x := image()), judge(x))
    assert "traces" in report(model).unfused[""]
    assert operators_in(lambda: model(x)) == {"conv": 1, "batch_norm": 1}


def test_a_step_counter_keeps_the_fusion():
    def forward(self, x):
        self.steps += 1
        return self.block(x) * self.steps

    model, judge = pair(with_forward(forward))
    model.steps = judge.steps = 0
    for _ in range(12):
        assert_close(model(x := image()), judge(x))
    assert report(model).fused


@pytest.mark.parametrize("enabled", [True, False])
def test_channels_are_last_between_layers(enabled):
    model = with_forward(lambda self, x: self.other((y := self.block(x)) * y.mean()))
    model, _ = pair(model, channels_last=enabled)
    with mock.patch.object(library, "conv", wraps=library.conv) as conv:
        model(image())
    assert (conv.call_args.kwargs["x"].stride(1) == 1) == enabled


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_copies_have_their_own_weights(duplicate):
    model, judge = pair()
    assert_same_step(model, judge, image())
    twin = duplicate(model)
    model.features[0].weight.data.zero_()
    assert_same_step(twin, judge, image())
    assert report(twin) == report(model)


@pytest.mark.parametrize("name", ["converted", "frozen", "synchronized", "frozen layer"])
def test_models_stored_by_version_1_0(name):
    """The file has each model, an input and its result, saved by that version after the call."""
    data = gzip.decompress((Path(__file__).parent / "stored/models-1.0.0.pt.gz").read_bytes())
    model, x, y = torch.load(io.BytesIO(data), weights_only=False)[name]
    for each in (model, saved_and_loaded(model)):
        assert_close(each(x), y)
        found = report(each)
        assert found.replaced
        assert ("packed" in str(found)) == ("frozen" in name)
        assert bool(found.fused) == (name != "synchronized")


def test_functional_call():
    model, judge = pair()
    assert_same_step(model, judge, x := image())
    state = shaken(SmallResNet()).double().state_dict()
    assert_close(*(torch.func.functional_call(each, state, x) for each in (model, judge)))


@pytest.mark.parametrize("sync", [False, True])
def test_lazy_layers(sync):
    model = nn.Sequential(nn.LazyConv2d(5, 3), nn.LazyBatchNorm2d(), nn.ReLU())
    convert(model, sync_batch_norm=sync)
    model(x := image().float())
    judge = nn.Sequential(nn.Conv2d(4, 5, 3), nn.BatchNorm2d(5), nn.ReLU()).double()
    judge.load_state_dict(model.state_dict())
    assert_close(model(x), judge(x.double()))
    assert stock_layers_in(lambda: model(x)) == set()


def test_threads_share_a_model():
    model, judge = pair()
    model.eval(), judge.eval()
    images = [image() for _ in range(16)]
    with ThreadPoolExecutor(4) as threads:
        for y, x in zip(threads.map(model, images), images, strict=True):
            assert_close(y, judge(x))


def test_a_trace_does_not_rewind_the_draws_of_another_thread():
    model, _ = pair()
    x, draws = image(), []
    torch.manual_seed(0)
    with ThreadPoolExecutor(1) as threads:
        first_call = threads.submit(model, x)
        while wait([first_call], timeout=0.005).not_done:
            draws.append(torch.rand(1))
    draws.append(torch.rand(1))
    assert report(model).fused
    torch.manual_seed(0)
    assert draws == [torch.rand(1) for _ in draws]


def test_a_forward_may_set_the_generator():
    class Rewinding(SmallResNet):
        def forward(self, x):
            torch.random.set_rng_state(state)
            return super().forward(x) + torch.rand(())

    state = torch.get_rng_state()
    model, judge = pair(Rewinding())
    x = image()
    for _ in range(2):
        assert_close(model(x), judge(x))


def test_a_step_keeps_no_tensor_alive():
    model, _ = pair()
    model(image())
    gc.disable()
    try:
        x = image()
        model(x).sum().backward()
        alive = weakref.ref(x)
        del x
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("prepare", [convert, freeze])
def test_a_dropped_model_is_freed(prepare):
    model = prepare(SmallResNet())
    model(image().float())
    alive = weakref.ref(model), weakref.ref(model.features[0].weight)
    del model
    gc.collect()
    assert [each() for each in alive] == [None, None]


def test_only_modules_are_converted():
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module"):
        convert(torch.relu)
