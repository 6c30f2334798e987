"""Runs one peer in its own environment: `python -m ...host in_process CLIENTS|triton PORT WORKERS`.

PEER_SETTINGS holds what `detectors.load` takes. TorchServe loads this module as its handler.
"""

import functools
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tests.benchmarks.peers import detectors

LOOPBACK = "127.0.0.1"


@functools.cache
def detector() -> detectors.Detector:
    return detectors.load(os.environ["PEER_SETTINGS"])


def in_process(clients: int) -> None:
    """Answers each line that lists photos with a line of their times and their boxes."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    detect = detector()

    def answer(photo: str) -> tuple[float, list]:
        jpeg = Path(photo).read_bytes()
        start = time.perf_counter()
        rows = detect(jpeg)
        return time.perf_counter() - start, rows.tolist()

    with ThreadPoolExecutor(clients) as pool:
        for photos in map(json.loads, sys.stdin):
            each = pool.map if len(photos) > 1 else map
            print(json.dumps(list(each(answer, photos))), file=replies)


def triton(port: int, workers: int) -> None:
    from pytriton.model_config import ModelConfig, Tensor
    from pytriton.triton import Triton, TritonConfig

    # Its instances are threads of this process; each needs an engine of its own.
    def instance():
        detect = detectors.load(os.environ["PEER_SETTINGS"])
        return lambda requests: [
            {"rows": detect(request["jpeg"].tobytes()).astype(np.float32)} for request in requests
        ]

    config = TritonConfig(
        http_address=LOOPBACK,
        http_port=port,
        grpc_address=LOOPBACK,
        metrics_address=LOOPBACK,
        exit_timeout_secs=1,
        allow_grpc=False,
        allow_metrics=False,
        allow_sagemaker=False,
        allow_vertex_ai=False,
    )
    with Triton(config=config) as server:
        server.bind(
            "model",
            [instance() for _ in range(workers)],
            inputs=[Tensor(name="jpeg", dtype=np.uint8, shape=(-1,))],
            outputs=[Tensor(name="rows", dtype=np.float32, shape=(-1, 6))],
            config=ModelConfig(batching=False),
        )
        server.serve()


def handle(requests, _context):
    detect = detector()
    return requests and [json.dumps(detect(bytes(r["body"])).tolist()) for r in requests]


if __name__ == "__main__":
    {"in_process": in_process, "triton": triton}[sys.argv[1]](*map(int, sys.argv[2:]))
