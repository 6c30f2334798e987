"""Settings and labels as people and their tools write them, through the running server."""

import csv
import io
import json

import pytest
import yaml

from tests.support.models import LABELS, picture, tiny_yolo
from tests.support.server import Server

NAMES = ["café", 'hot "dog"', "tench, Tinca tinca"]
BY_ID = dict(enumerate(NAMES))


def table(rows, encoding, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue().encode(encoding)


def dump(**settings):
    return yaml.safe_dump(settings, sort_keys=False).encode()


LABEL_FILES = {
    "colons": "".join(f"{n}: {name}\n" for n, name in BY_ID.items()).encode(),
    "spaces": "".join(f"{n} {name}\r\n" for n, name in BY_ID.items()).encode(),
    "column": table([[name] for name in NAMES], "utf-8-sig"),
    "csv": table([("id", "name"), *BY_ID.items()], "utf-8-sig"),
    "quoted": table(BY_ID.items(), "utf-8", delimiter=";", quoting=csv.QUOTE_ALL),
    "unicode_text": table([("Class", "Label"), *BY_ID.items()], "utf-16", dialect="excel-tab"),
    "json": json.dumps(BY_ID, indent=2).encode(),
    "python": repr(NAMES).encode(),
    "dataset": dump(train="images", nc=3, names=NAMES),
}
YAMLS = {
    "roboflow.yaml": dump(train="../train", nc=3, names=NAMES, roboflow={"version": 2}),
    "coco.yaml": dump(path="coco", val="val.txt", test=None, names=BY_ID, download="import os\n"),
    "exported.yaml": dump(
        description="Ultralytics YOLO11n model trained on " + "a long path " * 9,
        author="Ultralytics",
        date="2025-01-01T00:00:00",
        version="8.3.0",
        license="AGPL-3.0 License (https://ultralytics.com/license)",
        docs="https://docs.ultralytics.com",
        stride=32,
        task="detect",
        batch=1,
        imgsz=[320, 320],
        names=BY_ID,
        args={"batch": 1, "half": False},
        channels=3,
    ),
    "whole_name.torchscript.yaml": dump(labels=NAMES),
    **{f"{name}.yaml": dump(labels=f"{name}.txt") for name in LABEL_FILES},
}
REFUSED = {
    "twice.yaml": b"labels:\n  0: cat\n  1: dog\n  1: fox\n  2: owl\n",
    "unclosed.yaml": b"labels:\n  - cat\n  - dog\n  - 'owl\nmin_score: 0.9\n",
    "miscounted.yaml": dump(nc=4, names=NAMES),
    "rivals.torchscript.yaml": dump(conf=0.3),
    "rivals.torchscript.yml": dump(conf=0.4),
}
OTHERS = {
    "theirs.yaml": b"IMGSZ: 256\nConf: 0.4\nIoU: 0.3\nmax_det: 5\n",
    "ours.yaml": dump(input_size=256, min_score=0.4, nms_iou=0.3, max_detections=5),
    "both.yaml": dump(labels=NAMES),
    "both.torchscript.yaml": dump(labels=["a", "b", "c"]),
}


def model_of(file):
    return file.split(".")[0]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "alone").mkdir()
    model = tiny_yolo(folder / "alone/model.torchscript")
    (folder / "alone/data.yaml").write_bytes(dump(names=NAMES))
    files = {**YAMLS, **REFUSED, **OTHERS}
    for name in set(map(model_of, files)):
        (folder / f"{name}.torchscript").symlink_to(model)
    for name, content in {**files, **{f"{n}.txt": c for n, c in LABEL_FILES.items()}}.items():
        (folder / name).write_bytes(content)
    with Server(folder) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return server.client()


@pytest.mark.parametrize("name", list(map(model_of, YAMLS)))
def test_the_names_are_those_that_were_written(client, name):
    model = client.model(name)
    assert (model.error, model.labels) == ("", NAMES)


@pytest.mark.parametrize("name", sorted(set(map(model_of, REFUSED))))
def test_what_is_ambiguous_fails_and_names_its_file(client, name):
    model = client.model(name)
    assert model.state == "FAILED"
    assert f"'{name}." in model.error


def test_ultralytics_keys_act_as_ours_do(client):
    model = client.model("theirs")
    settings = (model.input_width, model.min_score, model.nms_iou, model.max_detections)
    assert settings == pytest.approx((256, 0.4, 0.3, 5))
    image = picture(1, 320, 240)
    theirs, ours = (client.detect(image, model=name).boxes.tolist() for name in ("theirs", "ours"))
    assert len(theirs) == 5
    assert theirs == ours


def test_a_yaml_that_is_not_read_changes_nothing_and_is_named_in_the_log(server, client):
    assert client.model("alone/model").labels == list(LABELS)
    assert client.model("both").labels == NAMES
    assert "data.yaml" in server.log()
    assert "both.torchscript.yaml" in server.log()
