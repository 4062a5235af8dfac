"""trivet run: every operation and pass, against formulas in NumPy."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view


def assert_close(found, expected, bound=2e-5):
    assert found.shape == np.shape(expected)
    assert np.abs(found - expected).max() <= bound * np.abs(expected).max()


def assert_adjoint(x, dx, y, dy):
    """For a map that is linear in x, <y, dy> = <x, dx>."""
    assert dx.shape == x.shape
    assert np.vdot(x.astype(float), dx) == pytest.approx(np.vdot(y.astype(float), dy), abs=2e-3)


def windows(x, taps, stride, padding, fill=0):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), *padding], constant_values=fill)
    return sliding_window_view(padded, taps, (2, 3))[:, :, :: stride[0], :: stride[1]]


def conv(x, w, stride=(1, 1), padding=((0, 0), (0, 0))):
    return np.einsum("nchwij,ocij->nohw", windows(x, w.shape[2:], stride, padding), w)


def softmax(x, axis):
    powers = np.exp(x.astype(float))
    return powers / powers.sum(axis, keepdims=True)


def per_channel(values):
    return values[:, None, None]


def test_the_passes_tested_here_are_all_that_there_are(trivet):
    passes = {
        o: re.findall(r"^  --pass (\w+) \S+\.npy", trivet(f"run {o} -h").out, re.M)
        for o in trivet.examples()
    }
    of_conv = ["forward", "backward_data", "backward_filter", "backward_bias"]
    both = ["forward", "backward"]
    assert passes == {
        **dict.fromkeys(("conv", "deconv"), of_conv),
        "bnorm": ["training", "inference", "backward", "statistics", "merge", "fold"],
        **dict.fromkeys(
            ("softmax", "cross_entropy", "pool", "activation", "binary", "resize"), both
        ),
        **dict.fromkeys(("layer_norm", "rms_norm", "group_norm", "instance_norm"), both),
        **dict.fromkeys(("reduce", "pad"), both),
        "matmul": ["forward", "backward_a", "backward_b", "backward_bias"],
        "attention": both,
        **{name: ["forward"] for name in ("copy", "dequantize", "lookup")},
        "quantize": ["forward", "dynamic"],
    }


@pytest.mark.parametrize("extra", ["", "--packed", "--layout nhwc", "--engine reference"])
def test_fused_conv(trivet, normal, extra):
    x, w, b, z = normal(2, 3, 8, 7), normal(4, 3, 3, 2), normal(4), normal(2, 4, 4, 8)
    y = trivet.run(
        "conv x.npy w.npy --bias b.npy --residual z.npy --residual-scale 0.5 --alpha 2 "
        f"--stride 2,1 --padding 0:1,1 --activation leaky_relu:0.25 {extra}",
        x=x, w=w, b=b, z=z,
    )  # fmt: skip
    before = 2 * conv(x, w, (2, 1), ((0, 1), (1, 1))) + 0.5 * z + per_channel(b)
    assert_close(y, np.where(before > 0, before, before / 4))


@pytest.mark.parametrize(
    ("mode", "padding"), [("same", (0, 1)), ("same_lower", (1, 0)), ("valid", (0, 0))]
)
def test_padding_modes(trivet, normal, mode, padding):
    x, w = normal(1, 2, 5, 5), normal(3, 2, 2, 2)
    y = trivet.run(f"conv x.npy w.npy --padding {mode}", x=x, w=w)
    assert_close(y, conv(x, w, padding=(padding, padding)))


def test_channels_last_files_keep_their_order(trivet, normal):
    x, w = normal(2, 3, 6, 5), normal(4, 3, 3, 3)
    y = trivet.run("conv x.npy w.npy --channels-last", x=np.moveaxis(x, 1, -1).copy(), w=w)
    assert_close(y, np.moveaxis(conv(x, w), 1, -1))


def test_deconv_with_a_stride_of_its_size_tiles_the_filter(trivet, normal):
    x, w = normal(1, 3, 4, 5), normal(3, 2, 2, 2)
    y = trivet.run("deconv x.npy w.npy --stride 2", x=x, w=w)
    assert_close(y, np.einsum("nchw,coij->nohiwj", x, w).reshape(1, 2, 8, 10))


@pytest.mark.parametrize("sizes", [(11,), (8, 9), (6, 7, 6)])
@pytest.mark.parametrize(("operation", "channels"), [("conv", (6, 2)), ("deconv", (4, 3))])
def test_conv_gradients(trivet, normal, operation, channels, sizes):
    x, w = normal(2, 4, *sizes), normal(*channels, *[3] * len(sizes))
    call = f"{operation} --stride 2 --padding 1 --dilation 2 --groups 2"
    y = trivet.run(f"{call} x.npy w.npy", x=x, w=w)
    dy = normal(*y.shape) / 8
    size = ",".join(map(str, sizes))
    dx = trivet.run(f"{call} --pass backward_data dy.npy w.npy --size {size}", dy=dy)
    dw, dbias = trivet.run(f"{call} --pass backward_filter x.npy dy.npy --kernel 3", "dbias")
    assert_adjoint(x, dx, y, dy)
    assert_adjoint(w, dw, y, dy)
    assert_close(dbias, dy.sum((0, *range(2, dy.ndim)), float))


def test_the_gradients_of_bias_and_residual_need_no_filter(trivet, normal):
    dy, y = normal(2, 3, 4, 5), np.maximum(normal(2, 3, 4, 5), 0)
    call = "conv --pass backward_bias dy.npy --activation relu --y y.npy"
    dbias, dresidual = trivet.run(call, "dresidual", dy=dy, y=y)
    assert np.array_equal(dresidual, dy * (y > 0))
    assert_close(dbias, dresidual.sum((0, 2, 3), float))


@pytest.mark.parametrize("extra", ["", "--packed"])
def test_fused_matmul(trivet, normal, extra):
    a, b, c, z = normal(2, 3, 5), np.asfortranarray(normal(5, 4)), normal(4), normal(2, 3, 4)
    call = f"matmul a.npy b.npy --bias c.npy --residual z.npy --alpha 2 --activation relu {extra}"
    assert_close(trivet.run(call, a=a, b=b, c=c, z=z), np.maximum(2 * a @ b + c + z, 0))


@pytest.mark.parametrize("shapes", [((2, 1, 3, 5), (4, 5, 6)), ((5,), (5, 4)), ((3, 5), (5,))])
def test_matmul_gradients(trivet, normal, shapes):
    a, b = normal(*shapes[0]), normal(*shapes[1])
    y = trivet.run("matmul a.npy b.npy", a=a, b=b)
    assert_close(y, a @ b)
    dy = normal(*y.shape)
    da = trivet.run("matmul --pass backward_a a.npy b.npy dy.npy", dy=dy)
    db = trivet.run("matmul --pass backward_b a.npy b.npy dy.npy")
    dbias = trivet.run("matmul --pass backward_bias dy.npy")
    assert_close(dbias, dy.reshape(-1, dy.shape[-1]).sum(0, float))
    assert_adjoint(a, da, y, dy)
    assert_adjoint(b, db, y, dy)


def test_attention_and_its_gradients(trivet, normal):
    q, k, v, dy = normal(4, 5, 8), normal(2, 7, 8), normal(2, 7, 3), normal(4, 5, 3)
    mask = np.arange(7) != 1
    options = "--mask mask.npy --causal --causal-offset 2 --scale 0.5"
    y = trivet.run(
        f"attention q.npy k.npy v.npy --statistics s.npy {options}", q=q, k=k, v=v, mask=mask
    )
    scores = np.where(
        mask & np.tri(5, 7, 2, bool), 0.5 * q @ k.repeat(2, 0).swapaxes(1, 2), -np.inf
    )
    assert_close(y, softmax(scores, -1) @ v.repeat(2, 0), 1e-5)
    backward = f"attention --pass backward q.npy k.npy v.npy z.npy s.npy dy.npy {options}"
    dq = trivet.run(backward, z=y, dy=dy)
    p, dp = softmax(scores, -1), dy @ v.repeat(2, 0).swapaxes(1, 2)
    assert_close(dq, 0.5 * p * (dp - (p * dp).sum(-1, keepdims=True)) @ k.repeat(2, 0), 1e-5)


def test_batch_norm_training_updates_the_running_files(trivet, normal):
    x, s, b = normal(4, 3, 5, 2) + 100, normal(3), normal(3)
    np.save("running-mean.npy", np.zeros(3, "f4"))
    np.save("running-variance.npy", np.ones(3, "f4"))
    y, mean, inv_std, running_mean, running_variance = trivet.run(
        "bnorm x.npy --scale s.npy --bias b.npy --running-factor 0.25",
        "mean", "inv-std", "running-mean", "running-variance",
        x=x, s=s, b=b,
    )  # fmt: skip
    m, v = x.mean((0, 2, 3), float), x.var((0, 2, 3), float)
    assert_close(y, (x - per_channel(m)) * per_channel(s / np.sqrt(v + 1e-5)) + per_channel(b))
    assert_close(mean, m)
    assert_close(inv_std, (v + 1e-5) ** -0.5)
    assert_close(running_mean, m / 4)
    assert_close(running_variance, 0.75 + v * 40 / 39 / 4)


def test_batch_norm_backward_through_the_mask(trivet, normal):
    x, dy, s = normal(4, 3, 5, 2), normal(4, 3, 5, 2), normal(3)
    y, _ = trivet.run("bnorm x.npy --scale s.npy --activation relu", "mask", x=x, s=s)
    dx, dscale, dbias = trivet.run(
        "bnorm --pass backward x.npy dy.npy --scale s.npy --mask mask.npy", "dscale", "dbias", dy=dy
    )
    axes, g = (0, 2, 3), dy * (y > 0)
    inv_std = (x.var(axes, float, keepdims=True) + 1e-5) ** -0.5
    h = (x - x.mean(axes, float, keepdims=True)) * inv_std
    centred = g - g.mean(axes, keepdims=True) - h * (g * h).mean(axes, keepdims=True)
    assert_close(dx, per_channel(s) * inv_std * centred)
    assert_close(dscale, (g * h).sum(axes))
    assert_close(dbias, g.sum(axes))


def test_s8_inference_rounds_and_saturates(trivet):
    x, m, v = np.array([[-100, 1, 3, 100]], "i1"), np.zeros(4), np.array([0.25, 4, 4, 0.25])
    y = trivet.run("bnorm --pass inference x.npy m.npy v.npy --epsilon 0", x=x, m=m, v=v)
    assert y.dtype == np.int8 and y.tolist() == [[-128, 0, 2, 127]]


@pytest.mark.parametrize("extra", ["", "--packed"])
def test_8_bit_conv(trivet, normal, extra):
    x, w = (128 + 30 * normal(1, 3, 6, 5)).astype("u1"), (30 * normal(4, 3, 3, 3)).astype("i1")
    s = np.array([0.25, 0.5, 0.125, 1], "f4")
    options = f"conv x.npy w.npy --filter-scale s.npy --x-scale 0.5 --x-zero-point 120 {extra}"
    real = conv(x - 120.0, w) * 0.5 * per_channel(s)
    assert np.array_equal(trivet.run(f"{options} --to-type f32", x=x, w=w, s=s), real)
    y = trivet.run(f"{options} --y-scale 16 --y-zero-point 99", x=x, w=w, s=s)
    assert y.dtype == np.uint8 and np.array_equal(y, np.clip(np.rint(real / 16) + 99, 0, 255))


@pytest.mark.parametrize("byte_type", ["u1", "i1"])
@pytest.mark.parametrize(
    "call",
    [
        "conv q.npy reals.npy",
        "conv q.npy reals.npy --to-type f32",
        "conv q.npy q.npy --residual reals.npy",
        "matmul q.npy reals.npy",
        "binary q.npy reals.npy",
        "lookup q.npy reals.npy",
    ],
)
def test_an_8_bit_call_does_not_round_reals(trivet, call, byte_type):
    np.save("q.npy", np.full((1, 1, 3, 3), 90, byte_type))
    np.save("reals.npy", np.full((1, 1, 3, 3), 1 / 9, "f4"))
    assert "reals.npy holds f32" in trivet.refusal(f"run {call} -o y.npy")


def test_an_8_bit_image_under_a_real_filter(trivet):
    q, w = np.full((1, 1, 3, 3), 90, "u1"), np.full((1, 1, 3, 3), 1 / 9, "f4")
    assert_close(trivet.run("conv q.npy w.npy --type f32", q=q, w=w), [[[[90]]]])


def test_quantize_look_up_and_dequantize(trivet):
    x, s, z = np.array([-10, 1, 3, 500], "f4"), np.array([2], "f4"), np.array([5], "u1")
    q = trivet.run("quantize x.npy s.npy --zero-point z.npy", x=x, s=s, z=z)
    assert q.dtype == np.uint8 and q.tolist() == [0, 5, 7, 255]
    found = trivet.run("quantize x.npy --pass dynamic", "dynamic-scale", "dynamic-zero-point", x=x)
    assert [each.tolist() for each in found] == [q.tolist(), [2], [5]]
    y = trivet.run("dequantize q.npy s.npy --zero-point z.npy", q=q, s=s, z=z)
    assert y.tolist() == [-10, 0, 4, 500]
    t = np.arange(256, dtype="u1")[::-1]
    assert trivet.run("lookup q.npy t.npy", q=q, t=t).tolist() == [255, 250, 248, 0]


def test_statistics_of_uneven_shards_merge(trivet, normal):
    x = normal(7, 3, 4) + 5
    shards = [trivet.run("bnorm --pass statistics x.npy", x=part) for part in (x[:2], x[2:])]
    merged = trivet.run("bnorm --pass merge s.npy", s=np.stack(shards))
    assert_close(merged, [[28] * 3, x.mean((0, 2), float), 28 * x.var((0, 2), float)])


def test_a_folded_filter_does_the_work_of_the_batch_norm(trivet, normal):
    x, w, m, v = normal(1, 2, 5, 5), normal(3, 2, 3, 3), normal(3), normal(3) ** 2 + 1
    folded, bias = trivet.run("bnorm --pass fold w.npy m.npy v.npy", "folded-bias", w=w, m=m, v=v)
    expected = (conv(x, w) - per_channel(m)) / per_channel(np.sqrt(v + 1e-5))
    assert_close(conv(x, folded) + per_channel(bias), expected)


@pytest.mark.parametrize(
    ("options", "axis"), [("", 1), ("--axis -1", 2), ("--axis 0 --axis-count 2", (0, 1))]
)
def test_softmax_and_its_gradient(trivet, normal, options, axis):
    x, dy = normal(3, 4, 5), normal(3, 4, 5)
    y = softmax(x, axis)
    assert_close(trivet.run(f"softmax x.npy {options}", x=x), y)
    assert_close(trivet.run(f"softmax x.npy --log {options}"), np.log(y))
    dx = trivet.run(f"softmax --pass backward y.npy dy.npy {options}", y=y, dy=dy)
    assert dx.dtype == np.float64
    assert_close(dx, y * (dy - (y * dy).sum(axis, keepdims=True)), 1e-12)


def test_beta_adds_to_the_old_output(trivet, normal):
    x, old = normal(2, 5), normal(2, 5)
    assert_close(trivet.run("softmax x.npy --beta 2", x=x, out=old), softmax(x, 1) + 2 * old)


@pytest.mark.parametrize("label_type", ["i4", "i8"])
def test_cross_entropy(trivet, normal, label_type):
    x, labels = normal(3, 5), np.array([4, 0, 2], label_type)
    loss = -np.log(softmax(x, 1))[range(3), labels]
    assert_close(trivet.run("cross_entropy x.npy l.npy", x=x, l=labels), loss)
    dx = trivet.run("cross_entropy --pass backward x.npy l.npy")
    assert_close(dx, softmax(x, 1) - np.eye(5)[labels])
    same = trivet.run("cross_entropy --pass backward x.npy l.npy --loss /dev/null")
    assert (same == dx).all()


@pytest.mark.parametrize(
    ("kind", "fill", "reduce"),
    [("max", -np.inf, np.max), ("average", np.nan, np.nanmean), ("average_padded", 0, np.mean)],
)
def test_pooling_and_its_gradient(trivet, normal, kind, fill, reduce):
    x, dy = normal(2, 3, 7, 8), normal(2, 3, 4, 4)
    call = f"pool --kind {kind} --kernel 3 --stride 2 --padding 1"
    y = trivet.run(f"{call} x.npy", x=x)
    assert_close(y, reduce(windows(x, (3, 3), (2, 2), ((1, 1), (1, 1)), fill), (4, 5)))
    assert_adjoint(x, trivet.run(f"{call} --pass backward dy.npy --x x.npy", dy=dy), y, dy)


def test_pooling_indices_serve_the_backward_pass(trivet, normal):
    x, dy = normal(1, 2, 4, 6), normal(1, 2, 2, 3)
    y, _ = trivet.run("pool x.npy --kernel 2", "indices", x=x)
    dx = trivet.run(
        "pool --pass backward dy.npy --kernel 2 --indices indices.npy --size 4,6", dy=dy
    )
    assert_adjoint(x, dx, y, dy)


def test_global_pooling(trivet, normal):
    x = normal(2, 3, 4, 5)
    assert_close(
        trivet.run("pool x.npy --global --kind average", x=x), x.mean((2, 3), keepdims=True)
    )


def test_activation_and_its_gradient(trivet, normal):
    x, dy = normal(5, 7), normal(5, 7)
    assert np.array_equal(trivet.run("activation x.npy", x=x), np.maximum(x, 0))
    dx = trivet.run("activation --activation tanh --pass backward x.npy dy.npy", dy=dy)
    assert_close(dx, dy * (1 - np.tanh(x) ** 2))


def test_binary_and_its_gradients(trivet, normal):
    a, b, dy = normal(2, 3, 4), normal(2, 3, 1), normal(2, 3, 4)
    assert_close(trivet.run("binary a.npy b.npy", a=a, b=b), a + b)
    da, db = trivet.run("binary --kind multiply --pass backward a.npy b.npy dy.npy", "db", dy=dy)
    assert_close(da, dy * b)
    assert_close(db, (dy * a).sum(2, keepdims=True))


def test_resize_and_its_gradient(trivet, normal):
    x, dy = normal(1, 2, 3, 4), normal(1, 2, 6, 12)
    assert np.array_equal(trivet.run("resize x.npy --size 6,12", x=x), x.repeat(2, 2).repeat(3, 3))
    y = trivet.run("resize x.npy --size 6,12 --kind linear")
    dx = trivet.run("resize --pass backward dy.npy --size 3,4 --kind linear", dy=dy)
    assert_adjoint(x, dx, y, dy)


def test_resize_by_a_factor_with_onnx_modes(trivet):
    call = "resize x.npy --size 2 --factors 0.6 --coordinates half_pixel --rounding ceil"
    assert trivet.run(call, x=np.array([[[1, 2, 3, 4]]], "f4")).tolist() == [[[2, 3]]]


@pytest.mark.parametrize(
    ("call", "grouped", "parameter"),
    [
        ("layer_norm", (2, 4, 3, -1), (5,)),
        ("rms_norm", (2, 4, 3, -1), (5,)),
        ("group_norm --groups 2", (2, 2, -1), (4, 1, 1)),
        ("instance_norm", (2, 4, -1), (4, 1, 1)),
    ],
)
def test_norms_and_their_gradients(trivet, normal, call, grouped, parameter):
    x, z, dy, scale = *normal(3, 2, 4, 3, 5), normal(*parameter)

    def norm(u):
        u = u.astype(float).reshape(grouped)
        u = u if call == "rms_norm" else u - u.mean(-1, keepdims=True)
        return scale * (u / np.sqrt((u * u).mean(-1, keepdims=True) + 1e-5)).reshape(x.shape)

    y = trivet.run(f"{call} x.npy --residual z.npy --scale s.npy", x=x, z=z, s=scale.ravel())
    assert_close(y, norm(x + z))
    dx = trivet.run(f"{call} --pass backward x.npy dy.npy --scale s.npy", dy=dy)
    step = 1e-6 * z.astype(float)
    assert_adjoint(z, dx, (norm(x + step) - norm(x - step)) / 2e-6, dy)


def test_a_mean_and_its_gradient(trivet, normal):
    x, dy = normal(2, 3, 4), normal(3, 1)
    y = trivet.run("reduce x.npy --kind mean --shape 3x1", x=x)
    assert_close(y, x.mean((0, 2))[:, None])
    dx = trivet.run("reduce --pass backward dy.npy --kind mean --shape 2x3x4", dy=dy)
    assert_adjoint(x, dx, y, dy)


@pytest.mark.parametrize("kind", ["constant", "reflect", "edge", "wrap"])
def test_pad_and_its_gradient(trivet, normal, kind):
    x, dy = normal(3, 4), normal(4, 9)
    y = trivet.run(f"pad x.npy --kind {kind} --begin 1,2 --shape 4x9", x=x)
    assert np.array_equal(y, np.pad(x, ((1, 0), (2, 3)), kind))
    dx = trivet.run(f"pad --pass backward dy.npy --kind {kind} --begin 1,2 --shape 3x4", dy=dy)
    assert_adjoint(x, dx, y, dy)


def test_copy_converts_and_bf16_goes_out_as_f32(trivet):
    x = np.array([1 + 2**-9, 1 + 2**-7, 70000], "f4")
    assert trivet.run("copy x.npy --to-type f16", x=x).tolist() == [1 + 2**-9, 1 + 2**-7, np.inf]
    y = trivet.run("copy x.npy --to-type bf16")
    assert y.dtype == np.float32 and y.tolist() == [1, 1 + 2**-7, 70144]


def test_type_converts_the_integers_that_numpy_makes_by_default(trivet):
    x = np.arange(6).reshape(2, 3)
    assert_close(trivet.run("softmax x.npy --type f32", x=x), softmax(x, 1))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("conv x.npy", "needs a file for filter"),
        ("conv x.npy x.npy x.npy", "one file too many"),
        ("conv x.npy w.npy", "x has 3 channels"),
        ("conv x.npy v.npy", "filter has 1 axes, but x has 4"),
        ("conv x.npy x.npy --stride 1,2,3", "--stride is '1,2,3'"),
        ("conv x.npy x.npy --stride 0", "stride"),
        ("conv x.npy x.npy --bias v.npy", "bias"),
        ("conv x.npy x.npy --dx dx.npy", "forward has no dx"),
        ("conv x.npy x.npy --pass backward_filter", "needs --kernel"),
        ("conv x.npy x.npy --activation relux", "needs a number"),
        ("softmax x.npy --axis 4", "--axis is 4, but the tensor has rank 4"),
        ("softmax x.npy --kernel 3", "--kernel is not an option of softmax"),
        ("softmax x.npy --beta 1", "the old values of y are needed"),
        ("softmax labels.npy --axis 0", "s64"),
        ("softmax x.npy --engine tpu", "tpu"),
        ("sofmax x.npy", "the operation is 'sofmax'"),
        ("cross_entropy m.npy labels.npy", "9"),
        ("resize x.npy --size 2000000000", "y: "),
        ("resize x.npy --size 20000", "y: "),
    ],
)
def test_a_bad_call_names_its_cause_and_writes_nothing(trivet, normal, tmp_path, arguments, cause):
    arrays = {"x": normal(2, 3, 4, 4), "w": normal(2, 5, 1, 1), "v": normal(7), "m": normal(2, 3)}
    for name, array in {**arrays, "labels": np.array([0, 9])}.items():
        np.save(name, array)
    before = set(tmp_path.iterdir())
    assert cause in trivet.refusal(f"run {arguments} -o out.npy")
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("bnorm x.npy x.npy --pass backward --activation relu", "--mask, which is not given"),
        ("bnorm x.npy --constant-statistics", "training does not use --constant-statistics"),
        ("bnorm x.npy --pass statistics --alpha 2", "statistics does not use --alpha"),
        ("pool x.npy --global --padding 1", "takes no --padding"),
        (
            "pool x.npy --kernel 2 --size 3",
            "--size is 3, but the inputs and the other options give 2",
        ),
        ("softmax x.npy --log --kind fast", "--log contradicts --kind fast"),
        ("activation x.npy --activation silu:1.702", "silu has no parameter"),
    ],
)
def test_an_option_is_never_ignored(trivet, normal, arguments, cause):
    np.save("x.npy", normal(2, 3, 4))
    assert cause in trivet.refusal(f"run {arguments} -o y.npy")


def test_hardsigmoid_takes_a_slope(trivet, normal):
    x = 3 * normal(40)
    for activation, slope in [("hardsigmoid", 1 / 6), ("hardsigmoid:0.2", 0.2)]:
        y = trivet.run(f"activation x.npy --activation {activation}", x=x)
        np.testing.assert_allclose(y, np.clip(slope * x + 0.5, 0, 1), atol=2e-7)
