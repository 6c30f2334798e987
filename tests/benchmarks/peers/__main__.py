"""Races boxserve, on its defaults, against other engines and servers: JPEG in, boxes out."""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tests.benchmarks.peers import (
    contenders,
    detectors,
    environments,
    large_jpegs,
    measure,
    model_races,
    report,
)
from tests.benchmarks.peers.contenders import CORES, Boxserve, Field, InProcess, Setup
from tests.support import models
from tests.support.data import ROOT, shared_data

ENGINES = ("ncnn", "OpenVINO", "ONNX Runtime")
SERVERS = ("LitServe", "Triton", "TorchServe")
RCNN = "fasterrcnn_resnet50_fpn"
LEAST_AGREEMENT = 0.9
PAGE = ROOT / "docs" / "performance.md"


def input_shapes(photos: list[Path]) -> dict[Path, tuple[int, ...]]:
    return {p: detectors.letterbox(detectors.decode(p.read_bytes()))[0].shape[:2] for p in photos}


def one_of_each_shape(photos: list[Path]) -> list[Path]:
    return list({shape: photo for photo, shape in input_shapes(photos).items()}.values())


def race_yolo(rounds: int, skip: list[str]) -> tuple[list[report.Race], str]:
    photos = sorted(shared_data("coco/images").glob("*.jpg"))
    checkpoint = models.checkpoint("yolov8n")
    exports = environments.exported(checkpoint)
    warm_up = one_of_each_shape(photos)
    turns = [photos[number % 3 :: 3] for number in range(rounds)]

    with Field(warm_up) as field:
        ours = field.add(Boxserve(models.ultralytics_export("yolov8n", dynamic=True)))
        engines = [field.add(InProcess(Setup(e, exports, []))) for e in ENGINES if e not in skip]
        field.add(InProcess(Setup("Ultralytics", checkpoint, [])))
        # Which engine is the fastest depends on the processor, and the servers deserve that one.
        heat = measure.latency(engines, turns[:3])
        fastest = min(heat, key=lambda name: heat[name].median)

        def add_servers(to: Field, workers: int) -> None:
            for name in (server for server in SERVERS if server not in skip):
                engine = "TorchScript" if name == "TorchServe" else fastest
                setup = Setup(engine, exports, warm_up, workers)
                # Triton's instances allow each other one second to start, often too little.
                for attempts_left in reversed(range(4)):
                    try:
                        to.add(getattr(contenders, name)(setup))
                        break
                    except contenders.PeerError:
                        if not attempts_left:
                            raise

        add_servers(field, workers=1)
        alone = measure.latency(field.contenders, turns)
        with Field(warm_up) as crowd:
            add_servers(crowd, workers=CORES)
            load = photos * -(-CORES // 2)
            loaded = measure.throughput([ours, *crowd.contenders], [load] * rounds)

    pixels = np.mean([height * width for height, width in input_shapes(photos).values()])
    operations = pixels * float((exports / "flops_per_pixel").read_text())
    stages = report.stage_table(alone[report.OURS], operations, measure.matrix_peak_gflops())
    return [
        report.Race("YOLOv8n, one client", alone, alone["Ultralytics"]),
        report.Race(f"YOLOv8n, {measure.CLIENTS} clients", loaded, alone["Ultralytics"], True),
    ], stages


def duel(title: str, model: Path, rival: Setup, turns: list[list[Path]]) -> report.Race:
    with Field(rival.warm_up) as field:
        field.add(Boxserve(model))
        field.add(InProcess(Setup(rival.engine, rival.model, [])))
        results = measure.latency(field.contenders, turns)
    return report.Race(f"{title}, one client", results, results[rival.engine])


def race_face(rounds: int) -> report.Race:
    photos = sorted(shared_data("coco/images").glob("*.jpg"))
    rival = Setup("Ultralytics", models.checkpoint("yolov8n-face"), one_of_each_shape(photos))
    model = models.ultralytics_export("yolov8n-face", dynamic=True)
    return duel("yolov8n-face", model, rival, [photos[i % 3 :: 3] for i in range(rounds)])


def race_rcnn(rounds: int) -> report.Race:
    photos = sorted(shared_data("coco/images").glob("*.jpg"))
    vga = [p for p in photos if detectors.decode(p.read_bytes()).shape[:2] == (480, 640)]
    rival = Setup("torchvision", models.torchvision_weights(RCNN), vga[:1])
    turns = [[vga[i % len(vga)]] for i in range(rounds)]
    return duel(f"{RCNN} at 800 px", models.torchvision_model(RCNN), rival, turns)


def describe_machine() -> str:
    cpu = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", cpu).group(1)
    simd = next(
        (n for flag, n in (("avx512f", "AVX-512"), ("avx2", "AVX2")) if flag in cpu), "SSE2"
    )
    simd += " with VNNI" if "_vnni" in cpu else ""
    frozen = "".join(
        subprocess.check_output(["uv", "-q", "pip", "freeze", "--python", python], text=True)
        for python in (sys.executable, *(environments.python(torch=t) for t in (False, True)))
    )
    peers = "ncnn|nncf|openvino|onnxruntime|litserve|nvidia-pytriton|torchserve"
    peers += "|ultralytics-opencv-headless"
    found = dict(re.findall(rf"^({peers})==(\S+)", frozen, re.MULTILINE))
    versions = ", ".join(map(" ".join, found.items()))
    return f"Measured on {CORES} cores of: {name} ({simd}).\nPeers: {versions}."


def main() -> int:
    races = ("yolo", "face", "rcnn", "jpeg", *model_races.MODELS)
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=races, default=races, help="the races to run")
    parser.add_argument("--skip", nargs="+", choices=ENGINES + SERVERS, default=[], metavar="PEER")
    parser.add_argument(
        "--rounds", type=int, default=6, help="turns for each contender; at least 3"
    )
    parser.add_argument(
        "--write", action="store_true", help=f"update docs/{PAGE.name} and its chart"
    )
    options = parser.parse_args()
    if options.rounds < 3 or set(ENGINES) <= set(options.skip):
        parser.error("it takes at least three rounds, to see every photo, and one peer engine")
    if not Path(os.environ.get("BOXSERVE_TEST_DATA", ""), "coco").is_dir():
        parser.error("set BOXSERVE_TEST_DATA to a folder with coco/images and models/yolov8n.pt")

    results, stages = (
        race_yolo(options.rounds, options.skip) if "yolo" in options.only else ([], "")
    )
    duels: dict[str, Callable[[int], report.Race]] = {"face": race_face, "rcnn": race_rcnn}
    results += [run(options.rounds) for name, run in duels.items() if name in options.only]

    outcomes = [
        model_races.race(name, options.rounds)
        for name in model_races.MODELS
        if name in options.only
    ]
    today = model_races.tables(outcomes) if outcomes else ""
    jpegs = large_jpegs.measure() if "jpeg" in options.only else ""

    text = "\n\n".join(
        filter(None, [describe_machine(), *map(report.race_table, results), today, stages, jpegs])
    )
    chart = PAGE.with_suffix(".svg") if options.write else ROOT / "build" / "performance.svg"
    print(text)
    for race in results:
        for name, series in race.results.items():
            if measure.agreement(series, race.reference) < LEAST_AGREEMENT:
                sys.exit(f"{name} finds other boxes in '{race.title}', so its time means nothing.")
    for outcome in outcomes:
        for name in model_races.FP32_ENGINES:
            if (
                measure.agreement(outcome.latency[name], outcome.latency[report.OURS])
                < LEAST_AGREEMENT
            ):
                sys.exit(
                    f"{name} finds other boxes with {outcome.name}, so its time means nothing."
                )
    chart.write_text(report.chart(results))
    print(f"\nThe chart is {chart}")
    if options.write:
        between = r"(?s)(?<=<!-- measured -->\n).*(?=\n<!-- /measured -->)"
        PAGE.write_text(re.sub(between, lambda _: text, PAGE.read_text()))
    return 0


if __name__ == "__main__":
    sys.exit(main())
