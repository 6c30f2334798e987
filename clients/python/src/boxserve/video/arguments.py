"""The command line of boxserve-video."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from .._transport import DetectOptions, Tiling

FORMATS = {
    **dict.fromkeys((".mp4", ".mov", ".mkv", ".webm"), "video"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".txt", ".csv"), "mot"),
}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Exits with 2 if the command line is wrong."""
    parser = _parser()
    arguments = parser.parse_args(argv)
    outputs: list[Path] = arguments.out
    for index, path in enumerate(outputs):
        if path.suffix.lower() not in FORMATS:
            parser.error(f"--out {path} must end in one of {', '.join(FORMATS)}")
        if any(_same_file(path, other) for other in (Path(arguments.source), *outputs[:index])):
            parser.error(f"--out {path} would overwrite the source or another output")
    if arguments.blur and not any(FORMATS[path.suffix.lower()] == "video" for path in outputs):
        parser.error("--blur needs a video to write, as in --out blurred.mp4")
    if not outputs and not arguments.format:
        arguments.format = "jsonl"
    return arguments


def detect_options(arguments: argparse.Namespace) -> DetectOptions:
    return {
        "model": arguments.model,
        "min_score": arguments.min_score,
        "nms_iou": arguments.nms_iou,
        "max_detections": arguments.max_detections,
        "labels": arguments.labels,
        "class_ids": arguments.class_ids,
        "label_min_scores": dict(arguments.label_min_scores),
        "agnostic_nms": arguments.agnostic_nms,
        "input_size": arguments.input_size,
        "with_masks": arguments.masks,
        "tiling": Tiling(arguments.tile_size) if arguments.tile_size else arguments.tiling,
    }


def _same_file(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return one.absolute() == other.absolute()


def _labels(text: str) -> list[str]:
    return [label.strip() for label in text.split(",")]


def _class_ids(text: str) -> list[int]:
    try:
        return [int(item) for item in _labels(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be like 0,2, not {text!r}") from None


def _label_scores(text: str) -> list[tuple[str, float]]:
    try:
        pairs = (item.rsplit(":", 1) for item in _labels(text))
        return [(label.strip(), float(score)) for label, score in pairs]
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be like person:0.5,car:0.3, not {text!r}") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="boxserve-video",
        description="Tracks objects in a video, through a running boxserve.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "source", metavar="SOURCE", help="a video file, a webcam's number, or an rtsp:// address"
    )
    add = parser.add_argument_group("output").add_argument
    add(
        "-o",
        "--out",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a video (.mp4, .mov, .mkv, .webm), JSON lines (.jsonl) or MOTChallenge text (.txt); "
        "may be repeated",
    )
    add("--format", choices=("jsonl", "mot"), help="print this; without --out, jsonl is printed")
    add(
        "--blur",
        action="store_true",
        help="hide what is found, and draw no boxes: the model's faces and people, or --labels",
    )

    add = parser.add_argument_group("what to find").add_argument
    add("--model", metavar="NAME", help="without it, the server's default or only model")
    add("--labels", type=_labels, action="extend", metavar="A,B", help="only these")
    add("--class-ids", type=_class_ids, action="extend", metavar="0,2", help="only these")
    add("--min-score", type=float, metavar="0..1", help="the score that starts a track")
    add(
        "--label-min-scores",
        type=_label_scores,
        action="extend",
        default=[],
        metavar="A:0.5,B:0.3",
        help="in place of --min-score, for these labels",
    )
    add("--nms-iou", type=float, metavar="0..1")
    add("--agnostic-nms", action="store_true", help="one box where classes overlap")
    add("--input-size", type=int, metavar="PIXELS", help="the side that the network sees")
    add("--max-detections", type=int, metavar="N")
    add("--masks", action="store_true")
    add("--tiling", action="store_true", help="also search tiles, for small objects")
    add("--tile-size", type=int, metavar="PIXELS")
    add("--max-missed-seconds", type=float, metavar="S", help="how long an id waits for its object")
    add(
        "--live",
        action=argparse.BooleanOptionalAction,
        help="skip frames to stay current; the default for a camera",
    )

    add = parser.add_argument_group("the server").add_argument
    add("--server", default="127.0.0.1:50051", metavar="HOST:PORT", help="its gRPC address")
    add("--jpeg-quality", type=int, metavar="1..100", help="compress frames, for a slow network")
    add("--timeout", type=float, default=120, metavar="S", help="for a frame, or to reconnect")
    add(
        "--token-file",
        type=Path,
        default=os.environ.get("BOXSERVE_TOKEN_FILE") or None,
        metavar="FILE",
    )
    add("--tls", action="store_true", help="use TLS, and trust the usual authorities")
    add("--tls-ca", type=Path, metavar="FILE", help="use TLS, and trust this one")
    add("--tls-cert", type=Path, metavar="FILE")
    add("--tls-key", type=Path, metavar="FILE")
    return parser
