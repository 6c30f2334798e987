"""Serves many copies of one model on demand, under a memory limit, to a random walk."""

import argparse
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.pictures import picture
from tests.support.server import Server

CLIENTS = 4
MOST_SECONDS_TO_READY = 2
MOST_BYTES = 10**9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--copies", type=int, default=200)
    parser.add_argument("--limit", default="512MiB")
    arguments = parser.parse_args()
    names = [str(number) for number in range(arguments.copies)]
    # Every model once, and as many visits again to any.
    chance = random.Random(0)
    walk = names + chance.choices(names, k=len(names))
    chance.shuffle(walk)

    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            Path(folder, name + arguments.model.suffix).symlink_to(arguments.model.resolve())
        flags = ("--load", "on-demand", "--model-memory-limit", arguments.limit)
        started = time.monotonic()
        with Server(folder, *flags) as server, ThreadPoolExecutor(CLIENTS) as pool:
            to_ready = time.monotonic() - started
            client, image = server.client(retries=0), picture(0, 640, 480)
            answers = list(pool.map(lambda n: client.detect(image, model=n, timeout=600), walk))
            peak = server.memory("VmHWM")
            loads = server.metric("boxserve_model_loads_total")
            held = sum(not model.unloaded for model in client.models())
    assert [answer.model for answer in answers] == walk
    print(f"ready in {to_ready:.2f} s; {len(walk)} requests served with {loads:.0f} loads")
    print(f"{held} models held at the end; peak resident memory {peak / 1e6:.0f} MB")
    return 0 if to_ready <= MOST_SECONDS_TO_READY and peak < MOST_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
