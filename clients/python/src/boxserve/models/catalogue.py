"""The models that `pull` knows, all from Hugging Face."""

from pathlib import Path
from typing import NamedTuple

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


_YOLO11_SIZES = {"n": "nano", "s": "small", "m": "medium", "l": "large", "x": "extra large"}

CATALOGUE = {
    **{
        f"yolo11{letter}": Entry(
            f"COCO objects ({size})", "AGPL-3.0", "Ultralytics/YOLO11", (f"yolo11{letter}.pt",)
        )
        for letter, size in _YOLO11_SIZES.items()
    },
    "face_yolov8n": Entry(
        "faces, real and drawn",
        "Apache-2.0; trained with Ultralytics (AGPL-3.0)",
        "Bingsu/adetailer",
        ("face_yolov8n.pt",),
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
        raise ExportError(f"{error}. {INSTALL_ADVICE}.") from error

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


def pull(name: str, destination: Path, options: Options) -> None:
    if name not in CATALOGUE:
        hint = did_you_mean(name, CATALOGUE)
        raise ExportError(f"'{name}' is not in the catalogue.{hint} See `boxserve-models list`.")
    entry, target = CATALOGUE[name], destination / f"{name}{SUFFIX}"
    say(f"Pulling {name} from {entry.repository}. Licence: {entry.licence}")
    first = _download(entry)
    download = Download(entry.repository, revision=first.parent.name)
    say(f"Got revision {download.revision}")
    if first.suffix == ".pt":
        export_ultralytics(first, target, options, download)
    else:
        export_detr(first.parent, target, options, download)
