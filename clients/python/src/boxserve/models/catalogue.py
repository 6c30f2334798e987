"""The models that `pull` knows, all from Hugging Face."""

from pathlib import Path
from typing import NamedTuple

from boxserve.models import archive
from boxserve.models.errors import INSTALL_ADVICE, ExportError, did_you_mean, first_line, say
from boxserve.models.exporting import SUFFIX, Download, Options, export_detr, export_ultralytics
from boxserve.models.settings import restrain_libraries


class Entry(NamedTuple):
    finds: str
    licence: str
    repository: str
    files: tuple[str, ...]
    # A commit, so that every pull gives the same weights. A branch gives whatever it holds now.
    revision: str = "main"
    # For an ONNX file that does not name its classes.
    labels: str = ""

    @property
    def is_onnx(self) -> bool:
        return self.files[0].endswith(".onnx")


_YOLO_SIZES = {"n": "nano", "s": "small", "m": "medium", "l": "large", "x": "extra large"}
_ADETAILER = {
    "face_yolov8n": "faces, real and drawn (nano)",
    "face_yolov8m": "faces, real and drawn (medium)",
    "hand_yolov8s": "hands, real and drawn",
    "person_yolov8m-seg": "people, with masks",
}
_COCO_LABELS = (
    "person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, "
    "fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, "
    "bear, zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, "
    "sports ball, kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket, "
    "bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, "
    "carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, dining table, toilet, "
    "tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, "
    "refrigerator, book, clock, vase, scissors, teddy bear, hair drier, toothbrush"
)

CATALOGUE = {
    **{
        f"yolo{version}{letter}": Entry(
            f"COCO objects ({size})",
            "AGPL-3.0",
            f"Ultralytics/YOLO{version}",
            (f"yolo{version}{letter}.pt",),
        )
        for version in (11, 26)
        for letter, size in _YOLO_SIZES.items()
    },
    **{
        name: Entry(
            finds,
            "Apache-2.0; trained with Ultralytics (AGPL-3.0)",
            "Bingsu/adetailer",
            (f"{name}.pt",),
        )
        for name, finds in _ADETAILER.items()
    },
    "yunet": Entry(
        "faces, with five landmarks",
        "MIT",
        "opencv/face_detection_yunet",
        ("face_detection_yunet_2023mar.onnx",),
    ),
    "yolox_s": Entry(
        "COCO objects",
        "Apache-2.0",
        "opencv/object_detection_yolox",
        ("object_detection_yolox_2022nov.onnx",),
        labels=_COCO_LABELS,
    ),
    "detr-resnet-50": Entry(
        "COCO objects",
        "Apache-2.0",
        "facebook/detr-resnet-50",
        ("config.json", "preprocessor_config.json", "model.safetensors"),
        revision="1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    ),
}


def _connection_error(entry: Entry) -> Exception | None:
    """Asks the hub once. A download would retry a dead connection for half a minute or more."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(entry.repository, entry.files[0], revision=entry.revision))
    # Its errors share no base class: some are its own, some the HTTP library's.
    except Exception as error:
        return None if hasattr(error, "response") else error
    return None


def _download(entry: Entry) -> Path:
    """Returns the entry's first file, with the others beside it. Offline, the cache may do."""
    restrain_libraries()
    try:
        from huggingface_hub import hf_hub_download
    except ModuleNotFoundError as error:
        advice = "Add it with `pip install huggingface_hub`" if entry.is_onnx else INSTALL_ADVICE
        raise ExportError(f"{error}. {advice}.") from error

    offline = _connection_error(entry)
    paths: list[Path] = []
    for file in entry.files:
        # The cache names a snapshot's folder after its commit, which all the files must share.
        commit = paths[0].parent.name if paths else entry.revision
        try:
            path = hf_hub_download(
                entry.repository, file, revision=commit, local_files_only=offline is not None
            )
        except Exception as error:
            cause = first_line(offline or error.__cause__ or error)
            raise ExportError(
                f"could not download {file} from {entry.repository} ({cause}). "
                "Check the network, or set HF_ENDPOINT to a mirror."
            ) from error
        paths.append(Path(path))
    return paths[0]


def _install(source: Path, target: Path, labels: str) -> None:
    """Copies a file that needs no export. Settings that are already beside it are the user's."""
    if labels and not any(target.parent.glob(f"{target.stem}.y*ml")):
        archive.replace(target.with_suffix(".yaml"), f"labels: [{labels}]\n".encode())
    content = source.read_bytes()
    if target.exists() and target.read_bytes() == content:
        say(f"{target} is up to date")
        return
    archive.replace(target, content)
    say(f"Wrote {target}: {len(content) / 1e6:.1f} MB")


def pull(name: str, destination: Path, options: Options) -> None:
    if name not in CATALOGUE:
        hint = did_you_mean(name, CATALOGUE)
        raise ExportError(f"'{name}' is not in the catalogue.{hint} See `boxserve-models list`.")
    entry, target = CATALOGUE[name], destination / f"{name}{SUFFIX}"
    if entry.is_onnx and options.size:
        raise ExportError(f"{name} is served as it is published, at its own size. Drop --size.")
    say(f"Pulling {name} from {entry.repository}. Licence: {entry.licence}")
    first = _download(entry)
    download = Download(entry.repository, revision=first.parent.name)
    say(f"Got revision {download.revision}")
    if entry.is_onnx:
        _install(first, target.with_suffix(".onnx"), entry.labels)
    elif first.suffix == ".pt":
        export_ultralytics(first, target, options, download)
    else:
        export_detr(first.parent, target, options, download)
