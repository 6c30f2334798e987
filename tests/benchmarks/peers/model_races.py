"""Today's models in fp32 and int8, against the fastest engines in process, at 640 x 480."""

import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.benchmarks.peers import detectors, environments, measure, report
from tests.benchmarks.peers.contenders import Boxserve, Contender, Field, InProcess, Setup
from tests.support import models
from tests.support.accuracy import coco_map, kept_boxes
from tests.support.cache import cached
from tests.support.data import shared_data
from tests.support.oracles import Answer
from tests.support.server import BINARY

YOLOS = ("yolov8n", "yolo11n", "yolo26n", "yolov8m")
SEEDED = "yolov8m"
MODELS = (*YOLOS, "detr")
FP32_ENGINES = ("OpenVINO", "ONNX Runtime")
OUR_INT8, THEIR_INT8 = "boxserve int8", "OpenVINO int8"
# A nano model's turn is so short that a few of them would measure a shared machine's noise.
NANO_TURNS_IN_ROUND = 8


@dataclass
class Outcome:
    name: str
    latency: dict[str, measure.Series]
    rates: dict[str, measure.Series] = field(default_factory=dict)
    kept: dict[str, float] = field(default_factory=dict)
    maps: dict[str, float] = field(default_factory=dict)

    def lead(self, ours: str, *theirs: str) -> str:
        best = min(self.latency[name].median for name in theirs)
        return f"{best / self.latency[ours].median:.2f}x"


def _photos() -> tuple[list[Path], list[Path], list[Path]]:
    """Those to calibrate on, the others, and all that are 640 x 480."""
    photos = sorted(shared_data("coco/images").glob("*.jpg"))
    vga = [p for p in photos if detectors.decode(p.read_bytes()).shape[:2] == (480, 640)]
    return photos[::2], photos[1::2], vga


def _seeded(name: str) -> Path:
    """With as few boxes as a trained model finds, or the peers' NMS would decide the race."""

    def write(path: Path) -> None:
        from ultralytics import YOLO

        yolo = YOLO(models.checkpoint(name))
        for branch in yolo.model.model[-1].cv3:
            branch[-1].bias.data -= 6
        yolo.save(path)

    return cached(f"{name}.pt", [models.checkpoint(name), "fewer boxes"], write)


def _quantised_by_nncf(exports: Path, photos: list[Path]) -> Path:
    def quantise(folder: Path) -> None:
        command = [environments.python(torch=False), "-m", f"{__package__}.quantise"]
        arguments = [exports / "model.onnx", folder, *photos]
        subprocess.run(
            [*command, *arguments], check=True, env=environments.variables(), capture_output=True
        )

    return cached(
        "int8", [exports / "model.onnx", environments.HERE / "quantise.py", *photos], quantise
    )


def _calibrated(model: Path, folder: Path, photos: list[Path]) -> Path:
    copy = Path(shutil.copy(model, folder))
    subprocess.run([BINARY, "calibrate", copy, *photos], check=True, capture_output=True)
    copy.with_suffix(".yaml").write_text("precision: int8\n")
    return copy


def _answers(contender: Contender, photos: list[Path], **options) -> list[Answer]:
    contender.resume()
    answers = [Answer.of_rows(contender.ask(photo, **options).rows) for photo in photos]
    contender.pause()
    return answers


def race_yolo(name: str, rounds: int) -> Outcome:
    seen, unseen, vga = _photos()
    checkpoint = _seeded(name) if name == SEEDED else shared_data(f"models/{name}.pt")
    end_to_end = {"nms": False} if name == "yolo26n" else {}
    model = models.ultralytics_export(checkpoint, dynamic=True, **end_to_end)
    exports = environments.exported(checkpoint)
    their_int8 = _quantised_by_nncf(exports, seen)

    with tempfile.TemporaryDirectory() as folder, Field(vga[:1]) as race:
        fp32 = race.add(Boxserve(model))
        int8 = race.add(Boxserve(_calibrated(model, Path(folder), seen), name=OUR_INT8))
        theirs = [race.add(InProcess(Setup(engine, exports, []))) for engine in FP32_ENGINES]
        rival = race.add(InProcess(Setup(THEIR_INT8, their_int8, [])))
        turns = rounds * (1 if name == SEEDED else NANO_TURNS_IN_ROUND)
        outcome = Outcome(name, measure.latency(race.contenders, [vga] * turns))
        crowd = race.add(InProcess(Setup("OpenVINO int8, throughput mode", their_int8, [])))
        outcome.rates = measure.throughput([int8, crowd], [vga * 6] * rounds)
        if name != SEEDED:
            for rounded, exact in ((int8, fp32), (rival, theirs[0])):
                kept, boxes = kept_boxes(_answers(exact, unseen), _answers(rounded, unseen))
                outcome.kept[rounded.name] = kept / boxes
            for ours in (fp32, int8):
                outcome.maps[ours.name] = coco_map(unseen, _answers(ours, unseen, min_score=0.01))[
                    0
                ]
    return outcome


def race_detr(rounds: int) -> Outcome:
    vga = _photos()[2]
    exports = environments.exported("facebook/detr-resnet-50")
    with Field(vga[:1]) as race:
        race.add(Boxserve(models.detr()))
        for engine in FP32_ENGINES:
            race.add(InProcess(Setup(engine, exports, [])))
        return Outcome("detr", measure.latency(race.contenders, [vga[:4]] * rounds))


def race(name: str, rounds: int) -> Outcome:
    return race_detr(rounds) if name == "detr" else race_yolo(name, rounds)


def tables(outcomes: list[Outcome]) -> str:
    def medians(series: dict[str, measure.Series], *names: str) -> list[str]:
        return [report.number(series[name].median) for name in names or series]

    fp32 = (
        [
            one.name,
            *medians(one.latency, report.OURS, *FP32_ENGINES),
            one.lead(report.OURS, *FP32_ENGINES),
        ]
        for one in outcomes
    )
    int8 = [one for one in outcomes if one.rates]
    speed = (
        [
            one.name,
            *medians(one.latency, OUR_INT8, THEIR_INT8),
            one.lead(OUR_INT8, THEIR_INT8),
            *medians(one.rates),
            f"{one.rates[OUR_INT8].median / list(one.rates.values())[1].median:.2f}x",
        ]
        for one in int8
    )
    accuracy = (
        [
            one.name,
            *(f"{share:.1%}" for share in one.kept.values()),
            *(f"{100 * value:.1f}" for value in one.maps.values()),
        ]
        for one in int8
        if one.kept
    )
    clients = f"{measure.CLIENTS} clients, a second"
    return "\n\n".join(
        [
            "### Today's models in fp32",
            report.table(["Model", "boxserve, ms", *FP32_ENGINES, "Lead"], fp32),
            "### int8",
            report.table(
                [
                    "Model",
                    "boxserve, ms",
                    "OpenVINO",
                    "Lead",
                    f"boxserve, {clients}",
                    "OpenVINO",
                    "Lead",
                ],
                speed,
            ),
            report.table(
                [
                    "Model",
                    "fp32's boxes that boxserve keeps",
                    "OpenVINO",
                    "boxserve's mAP50-95 in fp32",
                    "In int8",
                ],
                accuracy,
            ),
        ]
    )
