"""Races each YOLO from ONNX against itself from TorchScript."""

import argparse

from tests.benchmarks.peers import measure
from tests.benchmarks.peers.contenders import Boxserve
from tests.support.data import shared_data
from tests.support.models import ultralytics_export
from tests.support.onnx_models import ultralytics_onnx

EXPORTS = {
    "yolov8n": {},
    "yolo11n": {"dynamic": True},
    "yolo26n": {"dynamic": True, "nms": False},
    "yolov8n-seg": {"dynamic": True},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=12)
    rounds = [sorted(shared_data("coco/images").glob("*.jpg"))[::6]] * parser.parse_args().rounds

    for name, options in EXPORTS.items():
        checkpoint = shared_data(f"models/{name}.pt")
        with (
            Boxserve(ultralytics_export(checkpoint, **options)) as script,
            Boxserve(ultralytics_onnx(checkpoint, **options)) as onnx,
        ):
            onnx.name = "onnx"
            theirs, ours = measure.latency([script, onnx], rounds).values()
        print(
            f"{name}: {ours.median:.2f} ms from ONNX, {theirs.median:.2f} ms from TorchScript "
            f"({ours.median / theirs.median:.3f}x), "
            f"{measure.agreement(ours, theirs):.1%} same boxes"
        )


if __name__ == "__main__":
    main()
