"""Whole graphs, where operators meet: older opsets, branches, shapes on a GPU, quantisation."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from tests.support.onnx_models import (
    image_batch,
    quantise_statically,
    run_on_onnxruntime,
    tiny_onnx,
)

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 4, 6, 5)).astype(np.float32)


def graph(opset, body, outputs="float[] y", **weights):
    model = parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : {opset}]> '
        f"g (float[N,4,H,W] x) => ({outputs}) {{{body}}}"
    )
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def floats(*values):
    return np.array(values, np.float32)


def normal(*shape):
    return (RANDOM.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


# The node tests are written for each operator's newest form alone.
OLDER_FORMS = {
    "softmax over several axes": graph(11, "y = Softmax<axis=2>(x)"),
    "softmax by default": graph(12, "y = Softmax(x)"),
    "split by attribute": graph(11, "a, y = Split<axis=1, split=[1,3]>(x)"),
    "squeeze by attribute": graph(11, "a = Unsqueeze<axes=[-1,0]>(x) y = Squeeze<axes=[0]>(a)"),
    "sum by attribute": graph(11, "y = ReduceSum<axes=[1,-1], keepdims=0>(x)"),
    "mean by attribute": graph(17, "y = ReduceMean<axes=[2]>(x)"),
    "resize with empty inputs": graph(
        11,
        'y = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">'
        "(x, e, e, s)",
        e=floats(),
        s=[2, 4, 9, 7],
    ),
    "TensorFlow's resize": graph(
        11,
        'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">'
        "(x, e, s)",
        e=floats(),
        s=floats(1, 1, 1.5, 2),
    ),
    "unaligned RoiAlign": graph(
        11,
        "y = RoiAlign<output_height=2, output_width=3, spatial_scale=0.5>(x, r, i)",
        r=floats([1, 2, 9, 8], [0, 0, 3.5, 11]),
        i=[1, 0],
    ),
    "padding on one side": graph(
        11, "y = Conv<pads=[0,0,1,1], strides=[2,2]>(x, w)", w=normal(3, 4, 3, 3)
    ),
    "hard swish spelled out": graph(11, "g = HardSigmoid<alpha=0.16666667>(x) y = Mul(g, x)"),
    "a sigmoid that is also read": graph(11, "g = Sigmoid(x) s = Mul(x, g) y = Add(s, g)"),
    "nodes out of order": graph(13, "y = Neg(b) b = Exp(a) a = Abs(x)"),
    "an integer by -1": graph(
        13,
        "q = Div(low, one) f = Cast<to=1>(q) s = Sign(f) m = Abs(s) y = Mul(x, m)",
        low=[-(2**63) + 1],
        one=[-1],
    ),
    "ties in a top k": graph(
        13,
        "r = Round(x) v, i = TopK<axis=2>(r, k) y = Cast<to=1>(i)",
        k=[4],
    ),
}


@pytest.mark.parametrize("gpu", [False, True], ids=["cpu", "gpu"])
@pytest.mark.parametrize("name", OLDER_FORMS)
def test_a_graph_gives_what_onnx_runtime_gives(runner, name, gpu):
    (expected,) = run_on_onnxruntime(OLDER_FORMS[name], {"x": X})
    (actual,) = runner.run(OLDER_FORMS[name], {"x": X}, gpu=gpu).outputs
    np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_branch_on_a_shape_reads_outer_values_and_keeps_no_gpu_waiting(runner, batch):
    model = graph(
        17,
        """s = Shape<end=1>(x) alone = Equal(s, one)
        y = If(alone) <then_branch = a () => (float[] t) { t = Squeeze(x, zero) },
                       else_branch = b () => (float[] e) { d = Relu(x) e = Mul(d, two) }>""",
        one=[1],
        zero=[0],
        two=floats(2),
    )
    result = runner.run(model, {"x": X[:batch]}, gpu=True)

    np.testing.assert_allclose(result.outputs[0], run_on_onnxruntime(model, {"x": X[:batch]})[0])
    assert result.host_waits == 0


def test_anchors_made_from_shapes_keep_no_gpu_waiting(runner, tmp_path):
    feed = {"images": image_batch(0, 96, 64)}
    model = tiny_onnx(tmp_path / "m.onnx", attention=True)
    assert {"Shape", "Range", "Expand"} <= {node.op_type for node in onnx.load(model).graph.node}

    result = runner.run(model, feed, gpu=True)

    np.testing.assert_allclose(result.outputs[0], run_on_onnxruntime(model, feed)[0], 1e-3, 1e-3)
    assert result.host_waits == 0


def test_a_shape_that_depends_on_values_does_make_the_gpu_wait(runner):
    model = graph(13, "i = NonZero(x) y = Cast<to=1>(i)")
    assert runner.run(model, {"x": X}, gpu=True).host_waits == 1


NETWORK = graph(
    17,
    """a = Conv<pads=[1,1,1,1]>(x, w1, b1) g = Sigmoid(a) s = Mul(a, g)
    c = Conv(s, w2, b2) r = Relu(c) p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(r)
    d = Conv(p, w3) six = Clip(d, zero, top) l = LeakyRelu<alpha=0.1>(a) u = Add(l, six)
    j = Concat<axis=1>(u, p) v = AveragePool<kernel_shape=[2,2]>(j) m = GlobalAveragePool(v)
    f = Flatten(m) h = Gemm<transB=1>(f, w4, b4) k = MatMul(h, w5) y = Softmax(k)""",
    "float[N,8] y, float[N,16,H,W] j",
    w1=normal(8, 4, 3, 3),
    b1=normal(8),
    b2=normal(8),
    b4=normal(8),
    w2=normal(8, 8, 1, 1),
    w3=normal(8, 8, 1, 1) * 8,
    w4=normal(8, 16),
    w5=normal(8, 8) / 4,
    zero=np.float32(0),
    top=np.float32(6),
)
UNSIGNED = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
STATIC = {
    "qdq": {},
    "qdq by channel": {"per_channel": True, **UNSIGNED},
    "qdq symmetric": {"extra_options": {"ActivationSymmetric": True}},
    "operators": {"quant_format": QuantFormat.QOperator, **UNSIGNED},
    "operators by channel": {
        "quant_format": QuantFormat.QOperator,
        "per_channel": True,
        **UNSIGNED,
    },
}


def error_of(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected - expected.mean())


@pytest.mark.parametrize("style", [*STATIC, "dynamic", "dynamic by channel", "another tool's"])
def test_a_quantised_file_is_nearer_its_floats_than_on_onnx_runtime(
    runner, style, tmp_path
):
    plain, quantised = tmp_path / "plain.onnx", tmp_path / "quantised.onnx"
    onnx.save(NETWORK, plain)
    if style.startswith("dynamic"):
        quantization.quantize_dynamic(
            plain, quantised, per_channel="channel" in style, weight_type=QuantType.QUInt8
        )
    else:
        quantise_statically(plain, quantised, [{"x": X}], **STATIC.get(style, {}))
    model = onnx.load(quantised)
    if style == "another tool's":
        model.producer_name = "pytorch"
    if style.startswith("operators"):
        assert sum(node.domain == "com.microsoft" for node in model.graph.node) >= 8

    ours = runner.run(model, {"x": X}).outputs
    theirs, floats = (run_on_onnxruntime(one, {"x": X}) for one in (model, NETWORK))

    assert max(map(error_of, ours, floats)) < 0.03
    assert error_of(ours[1], floats[1]) < error_of(theirs[1], floats[1])
    # Each image gets what it gets alone.
    np.testing.assert_allclose(runner.run(model, {"x": X[1:]}).outputs[1], ours[1][1:], 1e-4, 1e-4)


def test_another_tools_ranges_still_clip(runner):
    model = graph(
        13,
        "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)",
        s=np.float32(0.004),
        z=np.int8(0),
    )
    (actual,) = runner.run(model, {"x": X}).outputs
    np.testing.assert_allclose(actual, run_on_onnxruntime(model, {"x": X})[0], atol=0.0021)
