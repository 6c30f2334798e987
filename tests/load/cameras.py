"""Eight live cameras offer a server four times what it can do. One is a real RTSP stream.

It checks that each stays under a second behind, and gets its share. The cameras share the machine,
so run this on a quiet one.
"""

import argparse
import itertools
import math
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import boxserve
from tests.support.pictures import picture
from tests.support.server import Server, wait_until
from tests.support.tiny import tiny_yolo
from tests.video import pets
from tests.video.rtsp import Camera, number_in, rtsp_server, with_login

CAMERAS, OVERLOAD = 8, 4
MOST_DELAY, SHARE_TOLERANCE = 1.0, 0.2


@dataclass
class Tally:
    name: str
    started: bool = False
    skipped: int = 0
    delays: list[float] = field(default_factory=list)  # From exposure to result, in seconds.


def capacity(client, frames, count: int) -> float:
    """Frames a second, with every core busy."""
    client.detect_many(frames[:4])
    started = time.monotonic()
    client.detect_many(itertools.islice(itertools.cycle(frames), count))
    return count / (time.monotonic() - started)


def paced(frames, rate):
    """Each frame has the time at which it was due, so a late reader counts as delay."""
    started = time.monotonic()
    for number, frame in enumerate(itertools.cycle(frames)):
        due = started + number / rate
        time.sleep(max(0, due - time.monotonic()))
        yield boxserve.Frame(frame, due)


def run(server, frames, rate: int, enough: Callable[[list[Tally], float], bool]) -> list[Tally]:
    """Counts from when every camera has had a result, until `enough(tallies, seconds)`."""
    tallies = [Tally("rtsp"), *(Tally(f"frames {n}") for n in range(1, CAMERAS))]
    counting, done = threading.Event(), threading.Event()

    def follow(tally, source, taken_at):
        for found in server.client().track(source, live=True):
            tally.started = True
            if done.is_set():
                return
            if counting.is_set():
                tally.delays.append(time.monotonic() - taken_at(found))
                tally.skipped += found.skipped

    with (
        rtsp_server() as address,
        Camera(address, frames, rate) as camera,
        ThreadPoolExecutor(CAMERAS) as pool,
    ):
        sources = [(with_login(address), lambda found: camera.taken_at[number_in(found)])]
        sources += [(paced(frames, rate), lambda found: found.timestamp) for _ in tallies[1:]]
        runs = [pool.submit(follow, t, *source) for t, source in zip(tallies, sources, strict=True)]

        def wait_for(condition, what):
            wait_until(lambda: condition() or any(each.done() for each in runs), what, math.inf)

        try:
            wait_for(lambda: all(tally.started for tally in tallies), "every camera's first result")
            counting.set()
            started = time.monotonic()
            wait_for(lambda: enough(tallies, time.monotonic() - started), "the end")
        finally:
            done.set()
        for each in runs:
            each.result()
    return tallies


def measure(model: Path, frames, seconds: int) -> bool:
    with Server(model) as server:
        most = capacity(server.client(), frames, 300)
        rate = math.ceil(OVERLOAD * most / CAMERAS)
        print(
            f"the server can do {most:.1f} frames a second; each camera offers {rate}", flush=True
        )
        memory = []

        def enough(_, elapsed):
            if not memory and elapsed > seconds / 5:
                memory.append(server.memory())
            if elapsed > seconds:
                memory.append(server.memory())
            return elapsed > seconds

        tallies = run(server, frames, rate, enough)
    equal = np.mean([len(tally.delays) for tally in tallies])
    for tally in tallies:
        print(
            f"{tally.name:9} {len(tally.delays):6} served, {len(tally.delays) / equal:6.1%} of an "
            f"equal share, {tally.skipped:6} skipped; behind by {np.median(tally.delays):.3f} s, "
            f"at most {max(tally.delays):.3f}"
        )
    print(f"{equal * CAMERAS / seconds:.1f} frames served a second")
    print(f"resident memory: {memory[0] >> 20} MiB after a fifth, {memory[-1] >> 20} at the end")
    return all(
        max(tally.delays) < MOST_DELAY and abs(len(tally.delays) / equal - 1) < SHARE_TOLERANCE
        for tally in tallies
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument(
        "--pets", action="store_true", help="the test data's clip and yolo11n, not seeded ones"
    )
    parser.add_argument("--model", type=Path, help="in place of a seeded one, or of yolo11n")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.pets:
            model, frames = pets.model(), list(pets.Clip(count=100).frames())
        else:
            model = tiny_yolo(Path(folder, "model.torchscript"), slowness=12)
            frames = [np.roll(picture(0, 640, 480), 4 * n, axis=1) for n in range(160)]
        return 0 if measure(arguments.model or model, frames, arguments.seconds) else 1


if __name__ == "__main__":
    sys.exit(main())
