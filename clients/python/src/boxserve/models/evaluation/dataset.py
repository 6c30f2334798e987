"""A labelled dataset in COCO's form, whichever form it was in."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boxserve.models.errors import ExportError

Record = dict[str, Any]


@dataclass(frozen=True)
class Dataset:
    images: list[Record]  # With id, width and height, and with the file as `path`.
    annotations: list[Record]
    names: dict[int, str]  # By category id.


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ExportError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_coco(file: Path, images: Path | None) -> Dataset:
    try:
        content = json.loads(read_text(file))
    except ValueError as error:
        raise ExportError(f"{file} is not valid JSON: {error}.") from None
    try:
        dataset = Dataset(
            [_image(image) for image in content["images"]],
            [_annotation(each, number) for number, each in enumerate(content["annotations"], 1)],
            {each["id"]: str(each["name"]).strip() for each in content["categories"]},
        )
    except (KeyError, TypeError, ValueError) as error:
        problem = f"a record has no {error}" if isinstance(error, KeyError) else error
        raise ExportError(
            f"{file} does not have COCO's images, annotations and categories: {problem}."
        ) from None
    _check_references(file, dataset)
    if dataset.images:
        folder = images or _find_images(file, dataset.images[0]["file_name"])
        for image in dataset.images:
            image["path"] = folder / image["file_name"]
    return dataset


def _image(record: Record) -> Record:
    return {
        "id": record["id"],
        "file_name": str(record["file_name"]).replace("\\", "/"),
        "width": int(record["width"]),
        "height": int(record["height"]),
    }


def _annotation(record: Record, number: int) -> Record:
    x, y, width, height = map(float, record["bbox"])
    return {
        **record,
        # pycocotools takes a match with the id 0 for none, and loses annotations that share an id.
        "id": number,
        "image_id": record["image_id"],
        "category_id": record["category_id"],
        "bbox": [x, y, width, height],
        "area": float(record.get("area", width * height)),
        "iscrowd": int(record.get("iscrowd", 0)),
    }


def _check_references(file: Path, dataset: Dataset) -> None:
    """pycocotools would pass over these in silence."""
    images = {image["id"] for image in dataset.images}
    if len(images) < len(dataset.images):
        raise ExportError(f"{file} gives one id to several images.")
    for annotation in dataset.annotations:
        for key, known in (("image_id", images), ("category_id", dataset.names)):
            if annotation[key] not in known:
                raise ExportError(
                    f"{file}: annotation number {annotation['id']} has the {key} "
                    f"{annotation[key]!r}, which the file does not list."
                )


def _find_images(file: Path, first: str) -> Path:
    # The last is COCO's own layout: annotations/instances_val2017.json, and val2017/.
    split = file.stem.rpartition("_")[2]
    for folder in (file.parent / "images", file.parent, file.resolve().parent.parent / split):
        if (folder / first).is_file():
            return folder
    raise ExportError(f"{first} is not beside {file}, nor in images/. Give its folder as --images.")
