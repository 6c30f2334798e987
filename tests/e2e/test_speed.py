"""The fast paths are taken, and give the right results. `./run bench` measures what they save."""

import io
import json
import subprocess
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps
from torch import nn
from torch.nn import functional

from tests.support.models import picture, tiny_yolo, ultralytics_export
from tests.support.server import BINARY, Server

FUSED, SPARSE, ATTENTION = "fused convolutions", "sparse YOLO head", "fused attention"
CLASSES = 3
BINS = 4
STRIDES = (8, 16)


class Detector(nn.Module):
    """A YOLOv8 in miniature, around any `middle` that keeps the shape of its 16 channels."""

    def __init__(self, middle, joined=False, reach=1.0):
        super().__init__()
        self.middle, self.joined, self.reach = middle, joined, reach
        self.stem = nn.Conv2d(3, 16, 8, stride=8)
        self.down = nn.Conv2d(16, 16, 3, stride=2, padding=1)
        self.narrow = nn.Conv2d(8, 8, 3, padding=1)
        self.dilated = nn.Conv2d(16, 16, (3, 5), padding=(2, 4), dilation=2, bias=False)
        self.depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16)
        self.grouped = nn.Conv2d(16, 16, 3, padding=1, groups=2)
        self.merge = nn.Conv2d(40, 16, 1)
        self.boxes = nn.ModuleList(self.branch(4 * BINS) for _ in STRIDES)
        self.scores = nn.ModuleList(self.branch(CLASSES) for _ in STRIDES)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        for branch in self.scores:
            branch[-1].bias.data -= 2
        self.linear = nn.Linear(8, 8)
        self.qkv = nn.Conv2d(16, 32, 1)

    @staticmethod
    def branch(outputs):
        return nn.Sequential(nn.Conv2d(16, 12, 3, padding=1), nn.SiLU(), nn.Conv2d(12, outputs, 1))

    def forward(self, images):
        fine = self.middle(self, functional.silu(self.stem(images)))
        levels = fine, functional.silu(self.down(fine))
        pairs = [(self.boxes[i](level), self.scores[i](level)) for i, level in enumerate(levels)]
        if self.joined:
            both = torch.cat([torch.cat(pair, 1).flatten(2) for pair in pairs], 2)
            sides, logits = both.split([4 * BINS, CLASSES], 1)
        else:
            sides, logits = (torch.cat([pair[i].flatten(2) for pair in pairs], 2) for i in (0, 1))
        cells = torch.cat([cells_of(*each) for each in zip(levels, STRIDES, strict=True)], 1)
        weights = sides.unflatten(1, (4, BINS)).softmax(2)
        low, high = (weights * torch.arange(BINS).view(-1, 1) * self.reach).sum(2).chunk(2, 1)
        boxes = torch.cat([cells[:2] + (high - low) / 2, high + low], 1) * cells[2]
        return torch.cat([boxes, logits.sigmoid()], 1)


def cells_of(level, stride):
    """The centre and the stride of each cell."""
    y, x = torch.meshgrid(*map(torch.arange, level.shape[2:]), indexing="ij")
    return torch.stack([x + 0.5, y + 0.5, torch.full_like(x + 0.0, stride)]).flatten(1)


def every_layer(net, x):
    left, right = net.dilated(x).chunk(2, 1)
    deeper = right + functional.silu(net.narrow(right))
    pooled = functional.interpolate(functional.max_pool2d(x, 3, 2, 1), scale_factor=2.0)
    merged = net.merge(torch.cat([left, right, deeper, pooled], 1))
    return (net.depthwise(merged) + x).relu()


def foreign_layers(net, x):
    y = net.grouped(x).tanh()
    return torch.add(net.dilated(y), net.depthwise(x), alpha=2) * 0.5


def changed_under_a_view(net, x):
    y = net.dilated(x)
    left, _ = y.chunk(2, 1)
    before = net.depthwise(y)
    y.relu_()
    return net.merge(torch.cat([left, y, before], 1))


def changed_through_a_view(net, x):
    y = net.dilated(x)
    y.chunk(2, 1)[1].mul_(-2)
    return net.depthwise(y)


def broadcast_sum(net, x):
    return x + net.depthwise(x.mean((2, 3), keepdim=True))


def other_activations(net, x):
    y = functional.hardswish(net.dilated(functional.relu6(net.depthwise(x) * 3)))
    y = net.dilated(functional.leaky_relu(net.depthwise(y), 0.1))
    return functional.leaky_relu(net.depthwise(y * y.sigmoid()), 0.2)


def attention_and_linear_layers(net, x):
    queries, keys, values = (one.flatten(2).unflatten(1, (2, 8)) for one in (x, net.dilated(x), x))
    weights = (queries.transpose(-2, -1) @ keys * 0.3).softmax(-1)
    tokens = (values @ weights.transpose(-2, -1)).transpose(2, 3)
    tokens = functional.scaled_dot_product_attention(tokens, keys.transpose(2, 3), tokens)
    tokens = net.linear(tokens).relu() @ net.linear.weight
    return x + tokens.transpose(2, 3).reshape(x.shape)


def attention_among_pixels(net, x, swap_sides=False):
    batch, channels, height, width = x.shape
    tokens = net.qkv(x).view(batch, 2, 16, height * width)
    queries, keys, values = tokens.split([4, 4, 8], 2)
    weights = (queries.transpose(-2, -1) @ keys * 0.5).softmax(-1)
    shape = batch, channels, *((width, height) if swap_sides else (height, width))
    mixed = (values @ weights.transpose(-2, -1)).view(shape) + net.depthwise(values.reshape(shape))
    return x + (mixed.mT if swap_sides else mixed)


def write(path, *arguments, **options):
    with torch.random.fork_rng(), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        model = Detector(*arguments, **options).eval()
        traced = torch.jit.trace(model, torch.rand(1, 3, 64, 96), check_trace=False)
    names = dict(enumerate("abc"))
    config = {"stride": 32, "imgsz": [160, 160], "names": names, "args": {"dynamic": True}}
    traced.save(path, _extra_files={"config.txt": json.dumps(config)})
    return model


def rewrites(path, names=(FUSED, SPARSE)):
    """Those of `names` that are kept, and those that are dropped."""
    output = subprocess.check_output([BINARY, "inspect", "--json", path], text=True)
    notes = json.loads(output)["notes"]
    return tuple(
        {name for name in names for note in notes if name in note and verdict in note}
        for verdict in ("Checked by value", "is dropped")
    )


CASES = {
    "every-layer": ({"middle": every_layer}, set()),
    "joined-head": ({"middle": every_layer, "joined": True}, set()),
    "foreign-layers": ({"middle": foreign_layers}, set()),
    "changed-under-a-view": ({"middle": changed_under_a_view}, set()),
    "changed-through-a-view": ({"middle": changed_through_a_view}, set()),
    "broadcast-sum": ({"middle": broadcast_sum}, set()),
    "other-activations": ({"middle": other_activations}, set()),
    "attention": ({"middle": attention_and_linear_layers}, set()),
    "pixel-attention": ({"middle": attention_among_pixels}, set()),
    "transposed-pixels": ({"middle": partial(attention_among_pixels, swap_sides=True)}, set()),
    "other-decoding": ({"middle": every_layer, "reach": 1.1}, {SPARSE}),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def networks(folder):
    return {name: write(folder / f"{name}.ts", **options) for name, (options, _) in CASES.items()}


@pytest.fixture(scope="module")
def server(folder, networks):
    with Server(folder) as running:
        yield running


@pytest.mark.parametrize("name", CASES)
def test_a_rewrite_is_dropped_only_where_it_is_wrong(name, folder, networks):
    wrong = CASES[name][1]

    assert rewrites(folder / f"{name}.ts") == ({FUSED, SPARSE} - wrong, wrong)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("size", [(160, 32), (96, 160)])
def test_results_match_pytorch_at_sizes_that_the_check_never_saw(name, size, server, networks):
    image = picture(1, *size)
    with torch.no_grad():
        head = networks[name](torch.from_numpy(image).permute(2, 0, 1)[None] / 255)[0].numpy()
    scores = head[4:].max(axis=0)
    best = np.argsort(-scores)[:20]
    floor = float(np.sort(scores)[-21:-19].mean())
    centres, halves = head[:2, best].T, head[2:4, best].T / 2

    found = server.client().detect(image, model=name, min_score=floor, nms_iou=1)

    np.testing.assert_allclose(found.scores, scores[best], atol=1e-4)
    corners = np.hstack([centres - halves, centres + halves]).clip(0, size * 2)
    assert np.abs(found.boxes[:, None] - corners).max(axis=2).min(axis=0).max() < 0.01


def test_neither_the_threshold_nor_the_threads_change_a_bit(server, folder):
    image = picture(2)
    everything = server.client().detect(image, model="every-layer", min_score=0)
    floor = float(everything.scores[10])
    with Server(folder / "every-layer.ts", "--threads", 1) as alone:
        for client in (server.client(), alone.client()):
            few = client.detect(image, model="every-layer", min_score=floor)

            np.testing.assert_array_equal(few.scores, everything.scores[:10])
            np.testing.assert_array_equal(few.boxes, everything.boxes[:10])


@pytest.mark.parametrize("name", ["yolov8n", "yolov8n-face", "yolov8n-seg", "yolo11n"])
def test_real_exports_take_both_fast_paths(name):
    assert rewrites(ultralytics_export(name, dynamic=True)) == ({FUSED, SPARSE}, set())


@pytest.mark.parametrize("name", ["yolov10n", "yolo26n", "yolo26n-pose"])
def test_end_to_end_exports_take_them_too(name):
    dynamic = {"dynamic": True} if name == "yolo26n" else {}
    names = {FUSED, SPARSE, ATTENTION}
    assert rewrites(ultralytics_export(name, nms=False, **dynamic), names) == (names, set())


def test_attention_and_linear_layers_run_on_our_kernels(folder, networks):
    names = {ATTENTION, "packed linear layers"}
    assert rewrites(folder / "attention.ts", names) == (names, set())


def test_attention_among_pixels_is_dropped_where_it_changes_the_sides(folder, networks):
    assert rewrites(folder / "pixel-attention.ts", {ATTENTION}) == ({ATTENTION}, set())
    assert rewrites(folder / "transposed-pixels.ts", {ATTENTION}) == (set(), {ATTENTION})


@pytest.fixture(scope="module")
def reducing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reducing")
    tiny_yolo(folder / "plain.ts")
    (folder / "reducing.ts").symlink_to(folder / "plain.ts")
    (folder / "reducing.yaml").write_text("reduce_jpeg_to: 320\n")
    with Server(folder) as running:
        yield running.client()


def encoded(width, height, kind="JPEG", orientation=1):
    file, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(picture(3, 400, 300)).resize((width, height)).save(file, kind, exif=exif)
    return file.getvalue()


@pytest.mark.parametrize(
    ("width", "height", "divisor", "orientation"),
    [(638, 400, 1, 1), (640, 480, 2, 1), (901, 1403, 4, 6), (6000, 1000, 8, 3)],
)
def test_a_large_jpeg_is_reduced_as_pillow_does(width, height, divisor, orientation, reducing):
    jpeg = encoded(width, height, orientation=orientation)
    draft = Image.open(io.BytesIO(jpeg))
    draft.draft("RGB", (width // divisor, height // divisor))
    small = ImageOps.exif_transpose(draft)
    full = (height, width) if orientation == 6 else (width, height)
    expected = reducing.detect(np.asarray(small), model="plain")

    found = reducing.detect(jpeg, model="reducing")

    assert (found.image_width, found.image_height) == full
    assert len(found.scores) > 5
    np.testing.assert_array_equal(found.scores, expected.scores)
    scale = np.tile(np.divide(full, small.size), 2)
    np.testing.assert_allclose(found.boxes, expected.boxes * scale, atol=0.01)


@pytest.mark.parametrize(("kind", "tiling"), [("PNG", False), ("JPEG", True)])
def test_other_formats_and_tiled_requests_are_not_reduced(kind, tiling, reducing):
    file = encoded(700, 500, kind)

    found, expected = (reducing.detect(file, model=m, tiling=tiling) for m in ("reducing", "plain"))

    assert len(found.scores) > 5
    np.testing.assert_array_equal(found.boxes, expected.boxes)
