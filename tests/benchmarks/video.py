"""Scores tracking on PETS 2009 S2L1, and races the whole clip against Ultralytics' `track`.

It needs BOXSERVE_TEST_DATA, and a quiet machine.
"""

import argparse
import statistics
import sys
import time

import psutil

from tests.support.data import shared_data
from tests.support.server import Server
from tests.video import pets

LEAST_RATIO = 1.8
CLIPS = {
    "as it is": pets.Clip(),
    "half the frame rate": pets.Clip(step=2),
    "a third of it": pets.Clip(step=3),
    "a camera that pans": pets.Clip(pan=True),
}


def show_accuracy(client) -> None:
    for name, clip in CLIPS.items():
        ours = pets.score(clip.truth(), pets.ours(client, clip.frames(), fps=pets.RATE / clip.step))
        theirs = pets.score(clip.truth(), pets.bytetrack(client, clip))
        print(f"{name:20} MOTA {ours[0]:.3f}, IDF1 {ours[1]:.3f}", end="; ")
        print(f"ByteTrack {theirs[0]:.3f}, {theirs[1]:.3f}", flush=True)


def race(server, weights, rounds: int) -> float:
    """From the file to the ids, decoding included, against the quickest of their trackers."""
    from ultralytics import YOLO

    video = str(shared_data("video/pets.avi"))
    client, yolo = server.client(), YOLO(weights)
    options = {"stream": True, "tracker": "bytetrack.yaml", "classes": [0], "verbose": False}
    sides = {
        "boxserve": lambda: client.track(video, labels="person"),
        "Ultralytics": lambda: yolo.track(video, device="cpu", **options),
    }
    for side in sides.values():
        warming = side()
        for _ in range(20):
            next(warming)
        warming.close()
    seconds = {name: [] for name in sides}
    served_by = psutil.Process(server.process.pid)

    def cpu_seconds():
        return time.process_time() + sum(served_by.cpu_times()[:2])

    for turn in range(rounds):
        for name in list(sides)[:: -1 if turn % 2 else 1]:
            started, cpu_before = time.perf_counter(), cpu_seconds()
            frames = sum(1 for _ in sides[name]())
            seconds[name].append(time.perf_counter() - started)
            assert frames == pets.FRAMES
            cpu = cpu_seconds() - cpu_before
            print(f"{name:12} {seconds[name][-1]:.1f} s, {cpu:.1f} s of CPU time", flush=True)
    return statistics.median(seconds["Ultralytics"]) / statistics.median(seconds["boxserve"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("accuracy", "speed"))
    parser.add_argument("--model", default="yolo11n", help="one of the test data's checkpoints")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with Server(pets.model(arguments.model)) as server:
        if arguments.what == "accuracy":
            show_accuracy(server.client())
            return 0
        ratio = race(server, shared_data(f"models/{arguments.model}.pt"), arguments.rounds)
    print(f"{ratio:.2f}x as fast (at least {LEAST_RATIO})")
    return 0 if ratio >= LEAST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
