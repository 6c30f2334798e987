"""Turns a file of weights back into the torchvision detector that it was saved from.

torchvision's builders make a different network depending on the weights that they start from, and
a state dict holds only the tensors.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torchvision.models import get_model, get_model_weights
from torchvision.ops import FrozenBatchNorm2d

from boxserve.models import untrusted
from boxserve.models.architectures import ARCHITECTURES
from boxserve.models.errors import ExportError, say

_KEYPOINTS_KEY = "roi_heads.keypoint_predictor.kps_score_lowres.bias"
# MobileNet's last layer. SSDlite halves its width unless it starts from ImageNet's backbone.
_SSDLITE_TAIL_KEY = "backbone.features.1.3.0.weight"
_FULL_TAIL_WIDTH = 960


@dataclass(frozen=True)
class SavedDetector:
    name: str
    state: dict[str, torch.Tensor]
    # The model itself, if all of it was pickled.
    module: torch.nn.Module | None
    # Its training began with COCO's weights, for which its builder sets the epsilon to 0.
    zero_eps: bool

    @property
    def class_count(self) -> int:
        architecture = ARCHITECTURES[self.name]
        return len(self.state[architecture.classifier_key]) // architecture.rows_per_class

    @property
    def keypoint_count(self) -> int:
        return len(self.state.get(_KEYPOINTS_KEY, ()))


def read(name: str, path: Path, *, trust: bool, trained_from: str | None) -> SavedDetector:
    saved = torch.load(path, "cpu", weights_only=False) if trust else untrusted.read(path)
    module = None
    if isinstance(saved, torch.nn.Module):
        module = getattr(saved, "module", saved)  # Inside DataParallel, if it is.
        saved = module.state_dict()
    if not isinstance(saved, dict):
        raise ExportError(f"{path} holds no state dict. Save `model.state_dict()`")
    # Training scripts nest it beside the optimiser's, and DistributedDataParallel prefixes it.
    nested = (saved.get(key) for key in ("model", "state_dict", "model_state_dict"))
    state = next((value for value in nested if isinstance(value, dict)), saved)
    state = {str(key).removeprefix("module."): value for key, value in state.items()}
    if (key := ARCHITECTURES[name].classifier_key) not in state:
        raise ExportError(f"{path} is for another architecture: it lacks {key}")
    # For the other architectures, every starting point gives the same arithmetic.
    if module is not None or not ARCHITECTURES[name].zero_eps_from_coco:
        return SavedDetector(name, state, module, zero_eps=False)
    start = trained_from or _starting_point(name, path, state)
    return SavedDetector(name, state, None, zero_eps=start == "coco")


def _starting_point(name: str, path: Path, state: dict[str, Any]) -> str:
    """One of STARTING_POINTS. Training leaves frozen batch norms alone, so few files can tell."""
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    published = get_model_weights(name)
    for weights in published:
        # A published file's name ends in the start of its digest.
        if digest.startswith(Path(weights.url).stem.rpartition("-")[2]):
            return "coco" if weights is published.COCO_V1 else "imagenet"
    # Batch norms are not frozen, and so count batches, only in a model that began with no weights.
    if any(key.endswith("num_batches_tracked") for key in state):
        return "imagenet"
    # With an epsilon of 0, this one would have divided by zero.
    if any(not value.all() for key, value in state.items() if key.endswith("running_var")):
        return "imagenet"
    say(
        f"Taking {path} to be trained from torchvision's COCO weights, whose batch norms have an "
        "epsilon of 0. If it was built with weights=None, pass --trained-from imagenet."
    )
    return "coco"


def _untrained(saved: SavedDetector) -> Any:
    options: dict[str, Any] = {"weights": None, "num_classes": saved.class_count}
    if saved.keypoint_count:
        options["num_keypoints"] = saved.keypoint_count
    if len(saved.state.get(_SSDLITE_TAIL_KEY, ())) != _FULL_TAIL_WIDTH:
        return get_model(saved.name, weights_backbone=None, **options)
    # The builder has no option for the tail. It gets a backbone that need not be downloaded.
    imagenet = get_model_weights("mobilenet_v3_large").IMAGENET1K_V1
    placeholder = get_model("mobilenet_v3_large").state_dict()
    with mock.patch.object(imagenet, "get_state_dict", return_value=placeholder):
        return get_model(saved.name, weights_backbone=imagenet, **options)


def _freeze_batch_norms(backbone: torch.nn.Module, eps: float) -> None:
    for path, layer in list(backbone.named_modules()):
        if isinstance(layer, torch.nn.BatchNorm2d):
            backbone.set_submodule(path, FrozenBatchNorm2d(layer.num_features, eps))


def rebuild(saved: SavedDetector) -> Any:
    """The model to export. Raises ExportError if the weights are another architecture's."""
    model = _untrained(saved)
    if saved.zero_eps:
        _freeze_batch_norms(model.backbone, eps=0.0)
    try:
        model.load_state_dict(saved.state)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()[:200]
        raise ExportError(f"it is for another architecture: {cause}") from error
    # A whole model has its own epsilon, anchors, sizes and thresholds.
    return model if saved.module is None else saved.module.float()


def as_torchvision_loads_it(saved: SavedDetector) -> Any:
    """The model to compare with. Its builder sets its batch norms up, and we alter nothing."""
    if saved.module is not None:
        return saved.module
    if not saved.zero_eps:
        model = _untrained(saved)
        model.load_state_dict(saved.state)
        return model
    weights = get_model_weights(saved.name).COCO_V1
    heads = {"categories": range(saved.class_count), "keypoint_names": range(saved.keypoint_count)}
    with (
        mock.patch.object(weights, "get_state_dict", return_value=saved.state),
        mock.patch.dict(weights.meta, heads),
    ):
        return get_model(saved.name, weights=weights)
