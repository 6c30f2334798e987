"""`boxserve-models eval`, against pycocotools on Ultralytics' own results."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from boxserve.models import cli
from tests.support.data import shared_data
from tests.support.labelling import write_labels
from tests.support.models import checkpoint, picture, ultralytics_export
from tests.support.server import Server


@pytest.fixture
def evaluate(capsys, server):
    """Gives what it printed, once it has ended with `status`."""

    def run(dataset, *flags, status=0, address=server.grpc):
        capsys.readouterr()
        ended = cli.main(["eval", str(dataset), "--server", address, *map(str, flags)])
        out, err = capsys.readouterr()
        assert ended == status, err
        return json.loads(out) if "--json" in flags else out + err

    return run


@pytest.fixture(scope="module")
def labelled(server, tmp_path_factory):
    """Makes a dataset, in both forms, of what a model finds at another size than its own."""
    photos = tmp_path_factory.mktemp("photos")
    for seed in range(4):
        Image.fromarray(picture(seed, 320, 240 - 32 * seed)).save(photos / f"{seed}.png")

    def make(model, *flags):
        out = tmp_path_factory.mktemp("dataset")
        for kind in ("coco", "yolo"):
            result = write_labels(server, photos, out, kind, model, *flags)
            assert result.returncode == 0, result.stderr
        return out

    return make


@pytest.fixture(scope="module")
def dataset(labelled):
    return labelled("detect", "--input-size=288", "--min-score=0.1")


def by_pycocotools(annotations, model, first_category, **options):
    """mAP50-95, mAP50 and each class's mAP50-95, with none of boxserve's code."""
    from ultralytics import YOLO

    truth, yolo, records = COCO(annotations), YOLO(model, task="detect"), []
    truth.dataset.setdefault("info", {})
    for image in truth.imgs.values():
        with torch.jit.optimized_execution(False):
            (result,) = yolo.predict(
                annotations.parent / "images" / image["file_name"], conf=0.001, **options
            )
        records += [
            {
                "image_id": image["id"],
                "category_id": int(kind) + first_category,
                "score": score,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            for x1, y1, x2, y2, score, kind in result.boxes.data.tolist()
        ]
    scoring = COCOeval(truth, truth.loadRes(records), "bbox")
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()
    means = scoring.eval["precision"][..., 0, -1].mean((0, 1))
    classes = {
        truth.cats[number]["name"]: mean
        for number, mean in zip(scoring.params.catIds, means, strict=True)
        if mean >= 0
    }
    return *scoring.stats[:2], classes


def assert_scores(result, expected):
    map50_95, map50, classes = expected
    print("eval:", result["map50_95"], result["map50"], "pycocotools:", map50_95, map50)
    assert 0.01 < map50_95 < map50 < 0.99
    assert (result["map50_95"], result["map50"]) == pytest.approx((map50_95, map50), abs=0.001)
    assert {each["name"]: each["map50_95"] for each in result["classes"]} == pytest.approx(
        classes, abs=0.001
    )


def test_both_forms_of_labels_score_as_in_pycocotools(evaluate, dataset, models):
    expected = by_pycocotools(
        dataset / "annotations.json", models / "detect.torchscript", 1, imgsz=320
    )
    for file in ("annotations.json", "data.yaml"):
        assert_scores(*evaluate(dataset / file, "--json"), expected)


def test_a_trained_model_scores_as_in_pycocotools(evaluate):
    annotations = shared_data("coco/annotations.json")
    with Server(ultralytics_export("yolov8n", dynamic=True)) as server:
        (result,) = evaluate(annotations.parent, "--json", address=server.grpc)
    assert_scores(result, by_pycocotools(annotations, checkpoint("yolov8n"), 0, imgsz=640))


@pytest.mark.parametrize(
    ("model", "iou_type"), [("segment", "segm"), ("obb", "segm"), ("pose", "keypoints")]
)
def test_a_model_scores_high_on_its_own_shapes_and_low_on_others(
    evaluate, labelled, model, iou_type
):
    own, other = labelled(model, "--max-detections=20"), labelled(model, "--input-size=224")
    for file in ("annotations.json", "data.yaml"):
        flags = ["--model", model, "--iou-type", iou_type, "--max-detections=20", "--json"]
        assert evaluate(own / file, *flags)[0]["map50"] > 0.9
    assert evaluate(other, *flags)[0]["map50"] < 0.5


def test_two_models_stand_side_by_side(evaluate, dataset, server, tmp_path):
    both = ["--model=detect", "--model=fixed"]
    first, second = evaluate(dataset, *both, "--json", address=server.http)
    table = evaluate(dataset, *both, "--plot", tmp_path / "plots/pr.svg")
    row = next(line for line in table.splitlines() if line.startswith("all"))
    numbers = [
        first["map50_95"],
        first["map50"],
        second["map50_95"],
        second["map50"],
        second["map50_95"] - first["map50_95"],
    ]
    assert [float(cell) for cell in row.split()[2:]] == pytest.approx(numbers, abs=0.00051)
    assert first["map50"] != second["map50"] and first["model_digest"][:12] in table
    plot = (tmp_path / "plots/pr.svg").read_text()
    assert (
        f"detect (fp32)  {first['map50']:.3f}" in plot
        and f"fixed (fp32)  {second['map50']:.3f}" in plot
    )


def test_a_model_that_finds_nothing_scores_zero(evaluate, dataset, tmp_path):
    assert (
        evaluate(dataset, "--min-score=1", "--json", "--plot", tmp_path / "pr.png")[0]["map50"] == 0
    )
    assert Image.open(tmp_path / "pr.png").width > 1000


@pytest.fixture
def copy(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "copy")


def test_classes_go_by_name_and_ids_may_be_anything(evaluate, dataset, copy):
    content = json.loads((copy / "annotations.json").read_text())
    for category in content["categories"]:
        category.update(id=90 - category["id"], name=category["name"].title())
    for annotation in content["annotations"]:
        annotation.update(id=0, category_id=90 - annotation["category_id"])
        del annotation["area"], annotation["iscrowd"]
    (copy / "annotations.json").write_text(json.dumps(content), "utf-8-sig")
    assert evaluate(copy, "--json")[0]["map50"] == pytest.approx(
        evaluate(dataset, "--json")[0]["map50"]
    )

    assert "--by-number" in evaluate(copy, "--model=shop/odd", status=1)
    assert "all" in evaluate(copy / "data.yaml", "--model=shop/odd", "--by-number")


def test_yolo_labels_as_people_keep_them(evaluate, dataset, copy):
    expected = evaluate(dataset / "data.yaml", "--json")[0]["map50_95"]
    for file in (copy / "labels").iterdir():
        lines = file.read_text().replace(" ", "\t").splitlines()
        file.write_text("\r\n".join([*lines, "", lines[0]]), "utf-8-sig")
    # A photo that is stored on its side.
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(np.asarray(Image.open(copy / "images/0.png")))).save(
        copy / "images/0.png", exif=exif
    )
    (copy / "data.yaml").write_text("val: ../images\nnames: [person, car, dog]\n")
    assert evaluate(copy / "data.yaml", "--json")[0]["map50_95"] == expected


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        (
            "labels/1.txt",
            "0 0.5 0.5 0.1 0.1\n0 160 120 30 30",
            "1.txt, line 2: coordinates must be fractions",
        ),
        ("labels/1.txt", "0,0.5,0.5,0.1,0.1", "line 1: expected a class"),
        ("labels/1.txt", "0 0.5 0.5 0.1 0.1 0.9", "line 1: expected a class"),
        ("labels/1.txt", "3 0.5 0.5 0.1 0.1", "class 3 is not among"),
        ("data.yaml", "names: [a", "not valid YAML"),
        ("data.yaml", "val: images", "must have `names`"),
        ("data.yaml", "names: [car]\nval: absent", "absent, which is not there"),
        ("annotations.json", "[]", "does not have COCO's"),
        (
            "annotations.json",
            '{"images": [], "annotations": [], "categories": []}',
            "no labelled object",
        ),
    ],
)
def test_a_bad_dataset_is_refused_by_its_cause(evaluate, copy, file, text, cause):
    (copy / file).write_text(text)
    assert cause in evaluate(copy / (file if file.endswith(".json") else "data.yaml"), status=1)


def test_no_score_is_given_for_part_of_a_dataset_or_the_wrong_shapes(evaluate, copy):
    assert "no segmentation" in evaluate(copy, "--model=segment", "--iou-type=segm", status=1)
    assert "'absent'" in evaluate(copy, "--model=detect", "--model=absent", status=1)
    Image.new("RGB", (50, 40)).save(copy / "images/2.png")
    assert "2.png is 50x40" in evaluate(copy, status=1)
    (copy / "images/1.png").write_text("words")
    assert "1.png: INVALID_ARGUMENT" in evaluate(copy, status=1)
    # In a process of its own, since Ultralytics changes what Pillow does with such a file.
    command = [sys.executable, "-m", "boxserve.models", "eval", copy / "data.yaml"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "1.png" in done.stderr and "Traceback" not in done.stderr
