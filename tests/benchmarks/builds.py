"""Races builds of the server against the first one named, to see what a change gains or loses."""

import argparse
import contextlib
import tempfile
from pathlib import Path

from PIL import Image

from tests.benchmarks.peers import measure
from tests.benchmarks.peers.contenders import Boxserve
from tests.support import models
from tests.support.data import shared_data
from tests.support.pictures import picture
from tests.support.tiny import tiny_yolo


def race(title: str, binaries: list[Path], model: Path, photos: list[Path], rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        builds = [stack.enter_context(Boxserve(model, binary)) for binary in binaries]
        for build, binary in zip(builds, binaries, strict=True):
            build.name = str(binary)
            build.pause()
        alone = measure.latency(builds, [photos] * rounds)
        loaded = measure.throughput(builds, [photos] * rounds)

    print(f"{title}: one client's median, and the rate of {measure.CLIENTS} clients")
    first = builds[0].name
    for name, series in alone.items():
        time, rate = series.median, loaded[name].median
        print(
            f"  {time:7.2f} ms ({time / alone[first].median:.3f}x)"
            f"  {rate:7.1f}/s ({rate / loaded[first].median:.3f}x)"
            f"  {loaded[name].peak_megabytes:4.0f} MB"
            f"  {measure.agreement(series, alone[first]):.1%} same boxes  {name}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=45)
    arguments = parser.parse_args()

    photos = sorted(shared_data("coco/images").glob("*.jpg"))[::6]
    trained = models.ultralytics_export("yolov8n", dynamic=True)
    race("YOLOv8n", arguments.binaries, trained, photos, arguments.rounds)

    # With next to no network, the time is that of the server's own code.
    with tempfile.TemporaryDirectory() as folder:
        image = Path(folder, "small.jpg")
        Image.fromarray(picture(1, 160, 120)).save(image)
        tiny = tiny_yolo(Path(folder, "tiny.ts"), input_size=160)
        race("A tiny model", arguments.binaries, tiny, [image] * 100, arguments.rounds)


if __name__ == "__main__":
    main()
