"""Gives the contenders turns at the same photos, so that a change in the machine hits them all."""

import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tests.benchmarks.peers.contenders import CLIENTS, CORES, Answer, Contender


@dataclass
class Series:
    """Milliseconds for each request, or requests a second for each turn."""

    values: list[float] = field(default_factory=list)
    answers: list[tuple[Path, Answer]] = field(default_factory=list)
    peak_megabytes: float = 0

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def quartiles(self) -> tuple[float, float]:
        return tuple(np.percentile(self.values, [25, 75]))


def _turns(
    contenders: list[Contender], rounds: list[list[Path]], results: dict[str, Series]
) -> Iterator[tuple[Contender, list[Path], Series]]:
    for number, photos in enumerate(rounds):
        print(f"  round {number + 1} of {len(rounds)}", end="\r", file=sys.stderr)
        first = number % len(contenders)
        for contender in contenders[first:] + contenders[:first]:
            series = results.setdefault(contender.name, Series())
            contender.resume()
            yield contender, photos, series
            contender.require_loopback()
            series.peak_megabytes = contender.peak_megabytes()
            contender.pause()


def latency(contenders: list[Contender], rounds: list[list[Path]]) -> dict[str, Series]:
    results: dict[str, Series] = {}
    for contender, photos, series in _turns(contenders, rounds, results):
        contender.ask(photos[-1])  # Wakes its threads and refills the caches.
        for photo in photos:
            answer = contender.ask(photo)
            series.values.append(answer.seconds * 1000)
            series.answers.append((photo, answer))
    return results


def throughput(contenders: list[Contender], rounds: list[list[Path]]) -> dict[str, Series]:
    results: dict[str, Series] = {}
    with ThreadPoolExecutor(CLIENTS) as clients:
        for contender, photos, series in _turns(contenders, rounds, results):
            contender.ask_together(photos[:CLIENTS], clients)
            start = time.perf_counter()
            answers = contender.ask_together(photos, clients)
            series.values.append(len(photos) / (time.perf_counter() - start))
            series.answers += zip(photos, answers, strict=True)
    return results


def agreement(series: Series, reference: Series) -> float:
    """The share of boxes that both found: the same class, within 2 pixels and 0.01 of score."""
    expected = {photo: answer.rows for photo, answer in reference.answers}
    tolerance = [2, 2, 2, 2, 0.01, 0]
    shared = total = 0
    for photo, answer in series.answers:
        ours, theirs = (np.reshape(rows, (-1, 6)) for rows in (answer.rows, expected[photo]))
        shared += (np.abs(ours[:, None] - theirs) <= tolerance).all(axis=2).any(axis=1).sum()
        total += max(len(ours), len(theirs))
    return shared / total if total else 0


def matrix_peak_gflops() -> float:
    """The best of several large fp32 products through PyTorch's BLAS, on all cores."""
    import torch

    torch.set_num_threads(CORES)
    size = 3072
    a, b, product = torch.rand(3, size, size)

    def seconds() -> float:
        start = time.perf_counter()
        torch.mm(a, b, out=product)
        return time.perf_counter() - start

    return 2 * size**3 / min(seconds() for _ in range(10)) / 1e9
