"""The command's flags, and its steps in order."""

import argparse
import importlib.util
import json
from pathlib import Path
from typing import cast

import boxserve
from boxserve.models.errors import ExportError
from boxserve.models.evaluation.dataset import Dataset, read_coco, read_text

_OPTIONS = ("min_score", "nms_iou", "max_detections", "input_size", "tiling", "agnostic_nms")


def _plot_file(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError(f"'{text}' does not end in .png, .svg or .pdf")
    return Path(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "dataset",
        type=Path,
        metavar="DATASET",
        help="COCO's JSON, Ultralytics' data.yaml, or a folder with one",
    )
    add("--model", action="append", metavar="NAME", help="a served model; repeat it to compare")
    add(
        "--images", type=Path, metavar="DIR", help="where the images are, if not in the usual place"
    )
    add("--split", default="val", help="which of data.yaml's sets (default: val)")
    add(
        "--iou-type",
        choices=("bbox", "segm", "keypoints"),
        default="bbox",
        help="compare boxes, masks and oriented boxes, or keypoints (default: bbox)",
    )
    add("--by-number", action="store_true", help="match classes by number, and not by name")
    add("--plot", type=_plot_file, metavar="FILE", help="draw precision against recall")
    add("--json", action="store_true", help="print JSON")

    add = parser.add_argument_group("the requests").add_argument
    add("--min-score", type=float, metavar="0..1", help="default: 0.001")
    add("--nms-iou", type=float, metavar="0..1")
    add("--max-detections", type=int, metavar="N")
    add("--input-size", type=int, metavar="PIXELS")
    add("--tiling", action="store_true")
    add("--agnostic-nms", action="store_true")

    add = parser.add_argument_group("the server").add_argument
    add("--server", default="127.0.0.1:50051", metavar="ADDRESS", help="HOST:PORT, or a URL")
    add("--token-file", type=Path, metavar="FILE")
    add("--tls", action="store_true", help="use TLS, trusting the usual authorities")
    for name in ("ca", "cert", "key"):
        add(f"--tls-{name}", type=Path, metavar="FILE")


def _read_dataset(arguments: argparse.Namespace) -> Dataset:
    file = arguments.dataset
    if file.is_dir():
        usual = (
            file / name for name in ("annotations.json", "_annotations.coco.json", "data.yaml")
        )
        file = next(filter(Path.exists, usual), file)
    if file.suffix.lower() == ".json":
        return read_coco(file, arguments.images)
    if file.suffix.lower() in (".yaml", ".yml"):
        from boxserve.models.evaluation.yolo_dataset import read_yolo

        return read_yolo(file, arguments.split, arguments.images)
    raise ExportError(
        f"{file} is not a .json or a .yaml, nor a folder with annotations.json or data.yaml."
    )


def _connect(arguments: argparse.Namespace) -> boxserve.Client:
    token = read_text(arguments.token_file).strip() if arguments.token_file else None
    files = arguments.tls_ca, arguments.tls_cert, arguments.tls_key
    try:
        return boxserve.Client(
            arguments.server, token=token, tls=boxserve.Tls(*files) if any(files) else arguments.tls
        )
    except ValueError as error:
        raise ExportError(str(error)) from None


def evaluate(arguments: argparse.Namespace) -> None:
    # Before the long run, and not after it.
    if not all(map(importlib.util.find_spec, ("matplotlib", "pycocotools", "yaml"))):
        raise ExportError("eval needs more packages. Use `pip install 'boxserve[eval]'`.")
    from boxserve.models.evaluation import predictions, report, scoring

    dataset = _read_dataset(arguments)
    scoring.check_labels(dataset, arguments.iou_type)
    iou_type = arguments.iou_type
    given = {name: value for name in _OPTIONS if (value := getattr(arguments, name)) is not None}
    options = cast(boxserve.DetectOptions, given)

    results = []
    try:
        with _connect(arguments) as client:
            candidates = [
                predictions.prepare(client, name, dataset, iou_type, arguments.by_number)
                for name in arguments.model or [""]
            ]
            for candidate in candidates:
                found = predictions.predict(client, candidate, dataset, iou_type, options)
                results.append(
                    report.Result(found, scoring.score(dataset, found.records, iou_type))
                )
    except boxserve.Error as error:
        raise ExportError(str(error)) from None
    print(json.dumps(report.as_json(results)) if arguments.json else report.as_table(results))
    if arguments.plot:
        report.plot(results, arguments.plot)
