"""Names the files that people mistake for an exportable checkpoint, without unpickling them."""

import zipfile
import zlib
from pathlib import Path

from boxserve.models.errors import ExportError

_HEAD_BYTES = 4 << 20
_DETECTRON2_KEYS = (b"backbone.bottom_up.", b"proposal_generator.", b"detectron2.")
_TORCHVISION_KEYS = (b"roi_heads.box_predictor.", b"head.classification_head.")
_DETECTRON2 = (
    "it looks like a Detectron2 {} file, which only Detectron2 can read. Export it to TorchScript "
    'there, on the CPU; that file also runs on CUDA here. See "Detectron2" in docs/exporting.md'
)


def _pickle_head(path: Path) -> bytes:
    """The start of the pickle, where its class names and keys are."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head.startswith(b"PK"):
        return head
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2]: name for name in archive.namelist()}
            if "constants.pkl" in members:
                raise ExportError("it is TorchScript already. Copy it into the model folder")
            with archive.open(members["data.pkl"]) as member:
                return member.read(_HEAD_BYTES)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ExportError("it is cut short or damaged. Download or copy it again") from error
    except KeyError:
        raise ExportError("it is a zip file, but not a PyTorch checkpoint. Unpack it") from None


def refuse_unless_pytorch(path: Path) -> bytes:
    """Raises ExportError for Detectron2's files and what PyTorch did not write."""
    if path.suffix.lower() == ".onnx":
        raise ExportError("it is ONNX, which is served as it is. Copy it into the model folder")
    if path.suffix in (".pkl", ".pb"):
        raise ExportError(_DETECTRON2.format(path.suffix))
    head = _pickle_head(path)
    if any(key in head for key in _DETECTRON2_KEYS):
        raise ExportError(_DETECTRON2.format(path.suffix))
    if head.startswith(b"version https://git-lfs"):
        raise ExportError("it is a Git LFS pointer, not the weights. Run `git lfs pull`")
    if not head.startswith(b"\x80"):
        raise ExportError("it is not a PyTorch checkpoint" if head else "it is empty")
    return head


def refuse_unless_ultralytics(path: Path) -> None:
    head = refuse_unless_pytorch(path)
    if b"ultralytics.nn" in head:
        return
    if b"models.yolo" in head:
        raise ExportError(
            "it is a classic YOLOv5 or YOLOv7 checkpoint, which needs its own repository's code. "
            "For YOLOv5, run `python export.py --include torchscript --weights FILE` there"
        )
    if any(key in head for key in _TORCHVISION_KEYS):
        raise ExportError(
            "it holds a torchvision detector's weights. Name the architecture, as in "
            "`boxserve-models export fasterrcnn_resnet50_fpn --weights FILE`"
        )
