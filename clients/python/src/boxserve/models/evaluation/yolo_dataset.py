"""Datasets in Ultralytics' layout: a data.yaml, and labels/NAME.txt for each images/NAME.jpg."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from PIL import ExifTags, Image

from boxserve.models.errors import ExportError, say
from boxserve.models.evaluation.dataset import Dataset, Record, read_text

_IMAGE_SUFFIXES = {
    ".avif",
    ".bmp",
    ".gif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".png",
    ".tif",
    ".tiff",
    ".webp",
}
# Labelling tools round, and let boxes overhang a little. Pixels are far beyond this.
_LARGEST_FRACTION = 1.5


def read_yolo(file: Path, split: str, images: Path | None) -> Dataset:
    try:
        # Every value as text, or a class called `no` or `007` would lose its name.
        settings = yaml.load(read_text(file), yaml.BaseLoader)
        listed = settings["names"]
        numbered = dict(enumerate(listed)) if isinstance(listed, list) else listed
        names = {int(number): name.strip() for number, name in numbered.items()}
        count, values = map(int, settings.get("kpt_shape", (0, 0)))
    except yaml.YAMLError as error:
        raise ExportError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ExportError(
            f"{file} must have `names`, as a list or by class number, and may have a `kpt_shape` "
            "such as [17, 3]."
        ) from None

    paths = _images_in(images) if images else _images_of_split(file, settings, split)
    dataset = Dataset([], [], names)
    unlabelled = 0
    for number, path in enumerate(paths, 1):
        width, height = _upright_size(path)
        dataset.images.append({"id": number, "path": path, "width": width, "height": height})
        labels = _labels_of(path)
        unlabelled += not labels.exists()
        for row in _rows_in(labels, names, count * values) if labels.exists() else []:
            annotation = _annotation(row, (width, height), count, values)
            dataset.annotations.append(
                {**annotation, "id": len(dataset.annotations) + 1, "image_id": number}
            )
    if unlabelled:
        say(f"{unlabelled} of {len(paths)} images have no label file, and count as empty.")
    return dataset


def _images_of_split(file: Path, settings: dict[str, Any], split: str) -> list[Path]:
    if not (entries := settings.get(split)):
        raise ExportError(
            f"{file} has no `{split}`. Choose another with --split, or give --images."
        )
    root = file.parent / settings.get("path", "")
    paths = []
    for entry in entries if isinstance(entries, list) else [entries]:
        relative = str(entry).replace("\\", "/")
        # Roboflow writes ../valid/images for a folder beside the file, and Ultralytics allows it.
        places = (
            root / relative,
            file.parent / relative,
            file.parent / relative.removeprefix("../"),
        )
        if not (found := next(filter(Path.exists, places), None)):
            raise ExportError(
                f"{file} names {places[0]}, which is not there. Mend it, or give --images."
            )
        paths += _images_in(found)
    return paths


def _images_in(place: Path) -> list[Path]:
    """A folder's images, or those that a text file lists."""
    if not place.is_dir():
        lines = filter(None, map(str.strip, read_text(place).splitlines()))
        return [place.parent / line.replace("\\", "/") for line in lines]
    return sorted(
        path
        for path in place.rglob("*")
        if path.suffix.lower() in _IMAGE_SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(place).parts)
    )


def _labels_of(image: Path) -> Path:
    before, found, after = image.absolute().as_posix().rpartition("/images/")
    return Path(f"{before}/labels/{after}" if found else after).with_suffix(".txt")


def _upright_size(path: Path) -> tuple[int, int]:
    with Image.open(path) as image:
        # Pillow has turned a TIFF's size already.
        turned = image.format != "TIFF" and image.getexif().get(
            ExifTags.Base.Orientation, 1
        ) in range(5, 9)
        return (image.height, image.width) if turned else image.size


def _rows_in(file: Path, names: dict[int, str], keypoint_values: int) -> list[tuple[float, ...]]:
    rows = []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not line.strip():
            continue
        try:
            row = tuple(map(float, line.split()))
        except ValueError:
            row = ()
        is_polygon = not keypoint_values and len(row) >= 7 and len(row) % 2 == 1
        if not (is_polygon or len(row) == 5 + keypoint_values) or not all(map(math.isfinite, row)):
            shape = (
                f"and {keypoint_values} values of keypoints" if keypoint_values else "or a polygon"
            )
            problem = f"expected a class, then a box {shape}, as numbers between spaces"
        elif row[0] not in names:
            problem = f"class {row[0]:g} is not among the dataset's names"
        elif max(map(abs, row[1:] if is_polygon else row[1:5])) > _LARGEST_FRACTION:
            problem = "coordinates must be fractions of the image, from 0 to 1"
        elif not is_polygon and min(row[3:5]) < 0:
            problem = "the box's size is negative"
        else:
            rows.append(row)
            continue
        raise ExportError(f"{file}, line {number}: {problem}. It is {line[:60]!r}.")
    return list(dict.fromkeys(rows))  # Ultralytics drops a repeated line too.


def _annotation(row: tuple[float, ...], size: tuple[int, int], count: int, values: int) -> Record:
    record: Record = {"category_id": int(row[0]), "iscrowd": 0}
    if len(row) > 5 and not count:
        points = np.reshape(row[1:], (-1, 2)) * size
        corner, sides = points.min(axis=0), np.ptp(points, axis=0)
        x, y = points.T
        record["segmentation"] = [points.ravel().tolist()]
        record["area"] = float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)
    else:
        sides = np.multiply(row[3:5], size)
        corner = np.multiply(row[1:3], size) - sides / 2
        record["area"] = float(sides.prod())
    if count:
        points = np.reshape(row[5:], (count, values))
        flags = points[:, 2] if values == 3 else 2.0 * (points >= 0).all(axis=1)
        record["keypoints"] = np.column_stack([points[:, :2] * size, flags]).ravel().tolist()
    return {**record, "bbox": [*corner.tolist(), *sides.tolist()]}
