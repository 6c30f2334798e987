"""`list`, `pull` and the demo, as programs, against a stand-in for Hugging Face."""

import hashlib
import os
import re
import subprocess
import sys
from importlib.resources import files

import pytest
import yaml
from PIL import Image

from boxserve.models.catalogue import CATALOGUE
from tests.export.conftest import extra_file, tree
from tests.support.data import ROOT
from tests.support.loopback import site
from tests.support.models import checkpoint, detr
from tests.support.parity import seeded_photos
from tests.support.server import BINARY

MODELS = ("-m", "boxserve.models")
DEMO = (ROOT / "deploy/scripts/demo.py", "--models=models", "--output=drawn")
YOLO11N = "/Ultralytics/YOLO11/resolve/main/yolo11n.pt"
FACE = "/Bingsu/adetailer/resolve/main/face_yolov8n.pt"


@pytest.fixture
def hub():
    with site({}) as server:
        yield server


@pytest.fixture
def python(hub, tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(tmp_path / "hub"),
        "no_proxy": "127.0.0.1",
        "PATH": f"{BINARY.parent}:{os.environ['PATH']}",
    }

    def run(*arguments):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False
        )

    return run


def test_list_shows_licences_without_importing_pytorch(python):
    result = python("-X", "importtime", *MODELS, "list")
    assert re.search(r"^yolo11x .* AGPL-3\.0$", result.stdout, re.MULTILINE)
    assert re.search(r"^detr-resnet-50 .* Apache-2\.0$", result.stdout, re.MULTILINE)
    assert not re.search(r"\| +torch$", result.stderr, re.MULTILINE)


def test_an_export_turns_off_analytics_and_installs(python):
    script = """if True:
        import os, sys
        from boxserve.models.cli import main
        os.environ.update(YOLO_AUTOINSTALL="1", YOLO_OFFLINE="0", YOLO_CONFIG_DIR="theirs")
        assert main(["export", sys.argv[1], "--size=128", "--to=."]) == 0
        from ultralytics import utils
        print(utils.AUTOINSTALL, utils.env_bool("YOLO_OFFLINE"), os.path.exists("theirs"))
    """
    result = python("-c", script, checkpoint("yolov8n-pose"))
    assert result.stdout == "False True False\n", result.stderr


def test_pull_downloads_once_and_then_works_offline(python, hub, tmp_path):
    hub.files[FACE] = checkpoint("yolov8n-face").read_bytes()

    result = python(*MODELS, "pull", "face_yolov8n", "--to", "models")

    assert result.returncode == 0, result.stderr
    assert "Licence: Apache-2.0" in result.stderr
    assert tree(tmp_path / "models") == ["face_yolov8n.torchscript"]
    config = extra_file(tmp_path / "models/face_yolov8n.torchscript", "config.txt")
    assert config["kpt_shape"] == [5, 3]

    assert "up to date" in python(*MODELS, "pull", "face_yolov8n", "--to", "models").stderr
    assert hub.downloads == [FACE]
    hub.shutdown()
    hub.server_close()
    assert "up to date" in python(*MODELS, "pull", "face_yolov8n", "--to", "models").stderr


def test_an_export_records_the_revision_that_was_pulled(python, hub, tmp_path):
    hub.files[YOLO11N] = checkpoint("yolo11n").read_bytes()
    commit = hashlib.sha1(hub.files[YOLO11N]).hexdigest()  # As the stand-in names it.

    result = python(*MODELS, "pull", "yolo11n", "--to=.", "--size=128")

    assert commit in result.stderr
    record = extra_file(tmp_path / "yolo11n.torchscript", "download.json")
    assert record == {"repository": "Ultralytics/YOLO11", "revision": commit}


def test_onnx_is_copied_as_it_is_with_its_labels_and_the_users_yaml_is_kept(python, hub, tmp_path):
    entry = CATALOGUE["yolox_s"]
    hub.files[f"/{entry.repository}/resolve/main/{entry.files[0]}"] = b"as published"
    settings = tmp_path / "models/yolox_s.yaml"

    result = python("-X", "importtime", *MODELS, "pull", "yolox_s", "--to=models")

    assert not re.search(r"\| +torch$", result.stderr, re.MULTILINE)
    assert tree(tmp_path / "models") == ["yolox_s.onnx", "yolox_s.yaml"]
    assert (tmp_path / "models/yolox_s.onnx").read_bytes() == b"as published"
    coco = yaml.safe_load(files("ultralytics").joinpath("cfg/datasets/coco.yaml").read_bytes())
    assert yaml.safe_load(settings.read_text()) == {"labels": list(coco["names"].values())}

    settings.write_text("min_score: 0.5")
    assert "up to date" in python(*MODELS, "pull", "yolox_s", "--to=models").stderr
    assert settings.read_text() == "min_score: 0.5"
    assert "Drop --size" in python(*MODELS, "pull", "yolox_s", "--to=models", "--size=320").stderr


def test_a_pinned_model_comes_from_its_commit_whatever_main_holds(python, hub):
    entry = CATALOGUE["detr-resnet-50"]
    assert re.fullmatch("[0-9a-f]{40}", entry.revision)
    pinned = f"/{entry.repository}/resolve/{entry.revision}/config.json"
    hub.files |= {pinned: b"{}", pinned.replace(entry.revision, "main"): b"{ }"}

    python(*MODELS, "pull", "detr-resnet-50", "--to=.")

    assert hub.downloads == [pinned]


def test_pull_names_what_it_could_not_get_and_does_not_retry_a_dead_hub(python, hub):
    assert "Did you mean yolo11n?" in python(*MODELS, "pull", "yolov11n", "--to=.").stderr
    missing = python(*MODELS, "pull", "yolo11n", "--to=.")
    hub.shutdown()
    hub.server_close()
    dead = python(*MODELS, "pull", "yolo11n", "--to=.")

    for result, cause in [(missing, "404"), (dead, "refused")]:
        _, complaint = result.stderr.splitlines()
        assert result.returncode == 1
        assert "could not download yolo11n.pt from Ultralytics/YOLO11" in complaint
        assert cause in complaint


def test_the_demo_pulls_yolo11n_and_draws_each_readable_picture(python, hub, tmp_path):
    hub.files[YOLO11N] = checkpoint("yolo11n").read_bytes()
    (photo,) = seeded_photos(tmp_path, (640, 480))
    (tmp_path / "notes.jpg").write_text("not a picture")

    result = python(*DEMO, "notes.jpg", photo, photo)

    assert result.returncode == 1
    assert re.search(r"^notes\.jpg: ", result.stderr, re.MULTILINE), result.stderr
    assert re.search(r"640x480\.png: \d\d+ found by yolo11n on cpu", result.stdout)
    assert tree(tmp_path / "drawn") == ["640x480-3.jpg", "640x480.jpg"]
    assert tree(tmp_path / "models") == ["yolo11n.torchscript"]
    assert "./run serve --models models" in result.stdout


def test_the_demo_falls_back_to_detr_and_finds_the_bus(python, tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/detr-resnet-50.torchscript").symlink_to(detr())

    result = python(*DEMO)

    assert result.returncode == 0, result.stderr
    assert "Using detr-resnet-50, because yolo11n cannot be had" in result.stderr
    assert re.search(r"^  bus +(0\.9|1\.0)", result.stdout, re.MULTILINE)
    assert len(re.findall(r"^  person ", result.stdout, re.MULTILINE)) >= 3
    with Image.open(tmp_path / "drawn/bus.jpg") as drawn:
        assert drawn.size == (810, 1080)
