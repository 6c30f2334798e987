"""DETRs in ONNX, as people export them, are recognised by their inputs, outputs and weights."""

from pathlib import Path

import pytest
import torch
from torch import nn

from tests.e2e.families import detrs, rig
from tests.support.cache import cached
from tests.support.onnx_models import ultralytics_onnx
from tests.support.seeded_detrs import LABELS, SIDE

IMAGES = torch.rand(1, 3, SIDE, SIDE, generator=torch.Generator().manual_seed(0))


class Outputs(nn.Module):
    def __init__(self, model, keys=("logits", "pred_boxes")):
        super().__init__()
        self.model, self.keys = model, keys

    def forward(self, *inputs):
        output = self.model(*inputs)
        return tuple(output[key] for key in self.keys)


def as_optimum_does(model, path):
    """Those that resize by the shorter side take any size, and a mask."""
    free = model.config.model_type == "conditional_detr"
    mask = {"pixel_mask": torch.ones(1, SIDE, SIDE, dtype=torch.long)} if free else {}
    rig.write_onnx(
        Outputs(model), path, {"pixel_values": IMAGES} | mask, ["logits", "pred_boxes"], free
    )


def as_rf_detr_does(model, path):
    swapped = Outputs(model, ("pred_boxes", "logits"))
    rig.write_onnx(swapped, path, {"input": IMAGES}, ["dets", "labels"])


def as_d_fine_does(model, path):
    inputs = {"images": IMAGES, "orig_target_sizes": torch.tensor([[SIDE, SIDE]])}
    rig.write_onnx(detrs.Finished(model), path, inputs, ["labels", "boxes", "scores"])


EXPORTS = {
    "rt_detr": as_optimum_does,
    "conditional_detr": as_optimum_does,
    "rf_detr": as_rf_detr_does,
    "d_fine": as_d_fine_does,
}


def exported(kind):
    inputs = [*rig.SEEDING, *(Path(file) for file in (__file__, detrs.__file__, rig.__file__))]
    return cached(f"{kind}.onnx", inputs, lambda path: EXPORTS[kind](detrs.loaded(kind), path))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = rig.fill(tmp_path_factory.mktemp("onnx"), {kind: exported(kind) for kind in EXPORTS})
    for kind in EXPORTS:
        sizes = "min_size: 160\nmax_size: 256" if kind == "conditional_detr" else ""
        (folder / f"{kind}.yaml").write_text(f"labels: [{', '.join(LABELS)}]\n{sizes}")
    return rig.fill(folder, {"ultralytics": ultralytics_onnx(detrs.rtdetr(5), imgsz=SIDE)})


@pytest.mark.parametrize("kind", EXPORTS)
def test_each_agrees_with_transformers(detect, photos, kind):
    expected = detrs.transformers_answers(kind, *photos)
    actual = detect(kind, photos, min_score=detrs.MIN_SCORE)
    rig.assert_agree(photos, expected, actual, detrs.MIN_SCORE)


def test_ultralytics_rtdetr_agrees_with_it(detect, photos):
    expected = rig.ultralytics_answers(detrs.rtdetr(5), "rtdetr", photos)
    rig.assert_agree(photos, expected, detect("ultralytics", photos), 0.25)


def test_every_rewrite_holds_and_free_batches_are_used(server, client):
    assert "is dropped" not in server.log()
    assert {client.model(kind).replicas[0].max_batch for kind in EXPORTS} == {2}
