"""Damaged and absurd ONNX files, each with what its refusal must say."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper, parser

TERA = [1 << 13, 1 << 13, 1 << 12]
# Small enough that the system would hand it out, and be killed on touching it.
GIGAS = [1 << 11, 1 << 11, 1 << 10]


def graph(body="y = Relu(x)", *, opset=17, takes="float[1,3,64,64] x", **weights):
    model = parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : {opset}, "acme" : 1]> '
        f"g ({takes}) => (float[] y) {{{body}}}"
    )
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def with_tensor(**fields):
    model = graph("y = Add(x, w)")
    model.graph.initializer.append(TensorProto(name="w", data_type=TensorProto.FLOAT, **fields))
    return model


def external(location, dims=(1,), **keys):
    entries = [
        {"key": key, "value": value} for key, value in {"location": location, **keys}.items()
    ]
    return with_tensor(dims=dims, data_location=TensorProto.EXTERNAL, external_data=entries)


def with_metadata(**properties):
    model = graph()
    onnx.helper.set_model_props(model, properties)
    return model


def many_constants():
    made = " ".join(f"c{i} = ConstantOfShape(s)" for i in range(100))
    return graph(f"{made} y = Sum(x, {', '.join(f'c{i}' for i in range(100))})", s=[1 << 26, 1])


def length_delimited(field, payload):
    length = bytearray()
    size = len(payload)
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([field << 3 | 2, *length, size]) + payload


def nested_graphs(depth):
    inner = b""
    for _ in range(depth):
        inner = length_delimited(1, length_delimited(5, length_delimited(6, inner)))
    return length_delimited(7, inner)


WHOLE = graph("y = Add(x, w)", w=np.ones((3, 64, 64), np.float32)).SerializeToString()
TOO_LARGE = "all its tensors may take"
OUTSIDE = "outside its folder"

# The folder that holds them also has `four.bin`, and `link.bin`, which leads to `../secret.bin`.
BAD_FILES = {
    "empty": (b"", "is empty"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "page": (b"\n<!DOCTYPE html><html></html>", "is a web page"),
    "zip": (b"PK\x03\x04" + bytes(40), "is a zip archive"),
    "noise": (np.random.default_rng(0).bytes(4000), "cut short or damaged"),
    "half-copied": (WHOLE[: len(WHOLE) // 2], "cut short or damaged"),
    "empty-nodes": (length_delimited(7, b"\x0a\x00" * 5_000_000), "far more than any detector"),
    "nested": (nested_graphs(300), "cut short or damaged"),
    "old": (graph(opset=9), "uses opset 9, and 11 to 22"),
    "new": (graph(opset=23), "uses opset 23, and 11 to 22"),
    "unknown": (graph("a = Det(x) y = acme.Magic(a)"), "'Det', 'acme.Magic' (opset 17)"),
    "cycle": (graph("a = Add(x, y) y = Relu(a)"), "form a cycle"),
    "self-loop": (graph("y = Add(x, y)"), "form a cycle"),
    "undefined": (graph("y = Add(x, ghost)"), "'ghost', which nothing defines"),
    "twice": (graph("y = Relu(x) y = Neg(x)"), "defines 'y' twice"),
    "no-input": (graph("y = Add(x)"), "lacks input 1"),
    "wrong-attribute": (graph('y = Concat<axis="c">(x, x)'), "axis has the wrong type"),
    "strings": (graph("y = Add(x, w)", w=["a"]), "of type string"),
    "lying-bytes": (with_tensor(dims=[1000], raw_data=bytes(8)), "holds 8 bytes"),
    "lying-list": (with_tensor(dims=[1 << 29], float_data=[1]), "holds 4 bytes"),
    "negative-size": (with_tensor(dims=[-1, -1], raw_data=bytes(4)), "impossible shape"),
    "wrapping-size": (with_tensor(dims=[1 << 32, 1 << 32], raw_data=b""), "impossible shape"),
    "terabyte": (graph("c = ConstantOfShape(s) y = Add(x, c)", s=TERA), TOO_LARGE),
    "gigabytes": (graph("c = ConstantOfShape(s) y = Add(x, c)", s=GIGAS), TOO_LARGE),
    "many-constants": (many_constants(), TOO_LARGE),
    "range": (graph("r = Range(a, b, c) y = Add(x, r)", a=0, b=1 << 33, c=1), TOO_LARGE),
    "expand": (graph("e = Expand(x, s) y = ReduceSum(e)", s=[1 << 20, 3, 64, 64]), TOO_LARGE),
    "tile": (graph("y = Tile(x, s)", s=[1, 1, 1 << 10, 1 << 10]), TOO_LARGE),
    "pad": (graph("y = Pad(x, s)", s=[0, 0, 1 << 15, 1 << 15] * 2), TOO_LARGE),
    "resize": (graph('y = Resize(x, "", "", s)', s=[1, 3, 1 << 16, 1 << 16]), TOO_LARGE),
    "broadcast": (graph("y = Add(x, w)", w=np.ones((1 << 19, 1, 1, 1), np.float32)), TOO_LARGE),
    "trap": (graph("q = Div(a, b) r = Mod(a, b) y = Add(q, r)", a=[-(1 << 63)], b=[-1]), "returns"),
    "huge-input": (graph(takes="float[1,3,99999,99999] x"), "larger than any that is served"),
    "bytes-input": (graph("y = Cast<to=1>(x)", takes="uint8[1,3,64,64] x"), "byte[1, 3, 64, 64]"),
    "channels-last": (graph(takes="float[1,64,64,3] x"), "float[1, 64, 64, 3]"),
    "bad-names": (with_metadata(names="{0: open('x')}"), "names in its metadata"),
    "deep-names": (with_metadata(names="[" * 99999 + "]" * 99999), "names in its metadata"),
    "weights-missing": (external("gone.bin"), "'gone.bin', which is not there"),
    "weights-short": (external("four.bin", [2]), "'four.bin', which is cut short"),
    "weights-beyond": (external("four.bin", offset=str((1 << 63) - 1)), "which is cut short"),
    "weights-before": (external("four.bin", offset="-4"), "is damaged"),
    "weights-lie": (external("four.bin", length="2"), "is damaged"),
    "weights-above": (external("../secret.bin"), OUTSIDE),
    "weights-round": (external("a/../../secret.bin"), OUTSIDE),
    "weights-windows": (external("..\\secret.bin"), OUTSIDE),
    "weights-absolute": (external("/secret.bin"), OUTSIDE),
    "weights-linked": (external("link.bin"), OUTSIDE),
}
