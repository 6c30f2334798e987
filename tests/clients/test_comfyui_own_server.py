"""With no server up, the nodes start one for ComfyUI's checkpoints. It ends with ComfyUI."""

import os
import shutil
import subprocess
import sys
import sysconfig
import types
from pathlib import Path

import psutil
import pytest
import torch

from boxserve.models.errors import INSTALL_ADVICE
from tests.clients.comfy import run_node, unpack_zip
from tests.support.data import ROOT
from tests.support.models import checkpoint, picture, tiny_yolo
from tests.support.server import BINARY, Server, wait_until

IMAGE = torch.from_numpy(picture(1))[None] / 255

# Runs the provider on the model that it is given, prints how much it finds, and stays.
COMFYUI = """
import sys, types, torch
from tests.clients.comfy import load_nodes, run_node
from tests.support.pictures import picture

paths = types.SimpleNamespace(models_dir=sys.argv[2], folder_names_and_paths={})
sys.modules["folder_paths"] = paths
nodes = load_nodes(sys.argv[1])
nodes.server.DEFAULT_URL = sys.argv[3]
detector, _ = run_node(nodes, "BoxserveDetectorProvider", model="bbox/first.pt")
segs = detector.detect(torch.from_numpy(picture(1, 640, 480))[None] / 255, 0.25, 0, 1.0)
print(len(segs[1]), flush=True)
sys.stdin.read()
"""

# A real export takes seconds. This one's checkpoints are TorchScript already.
QUICK_EXPORTER = """#!/bin/sh
echo "$2" >>"$0.calls"
case "$2 $5" in
  *"strange.pt ") echo "boxserve-models: $2: If you trust its author, pass --trust." >&2; exit 1 ;;
esac
folder=${3#--to=} name=${4#--name=}
mkdir -p "$folder/${name%/*}" && cp "$2" "$folder/.part"
mv "$folder/.part" "$folder/$name.torchscript"
"""


def install_programs(folder):
    folder.mkdir(parents=True)
    (folder / "boxserve").symlink_to(BINARY)
    (folder / "boxserve-models").write_text(QUICK_EXPORTER)
    (folder / "boxserve-models").chmod(0o755)
    return folder


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Comfy:
    """The nodes in a ComfyUI whose environment has both programs, and was not activated."""

    def __init__(self, nodes, folder):
        self.nodes, self.models = nodes, folder / "models" / "ultralytics"
        self.scripts, self.cache, self.extra_paths = folder / "venv/bin", folder / "cache", {}
        self.settings = Path(nodes.__file__).with_name("settings.ini")
        self._provider = nodes.NODE_CLASS_MAPPINGS["BoxserveDetectorProvider"]

    def labels(self, model):
        detector, _ = run_node(self.nodes, "BoxserveDetectorProvider", model=model)
        return {one.label for one in detector.detect(IMAGE, 0.25, 0, 1.0)[1]}

    def menu(self):
        return self._provider.INPUT_TYPES()["required"]["model"][0]

    def version(self, model):
        return self._provider.IS_CHANGED(model=model)

    def exported(self):
        calls = (self.scripts / "boxserve-models.calls").read_text().splitlines()
        return [Path(call).name for call in calls]

    @property
    def server(self):
        return self.nodes.server._OWN_SERVER._process


@pytest.fixture
def comfy(nodes, refusing, tmp_path, monkeypatch):
    comfy = Comfy(nodes, tmp_path)
    install_programs(comfy.scripts)
    paths = {"models_dir": tmp_path / "models", "folder_names_and_paths": comfy.extra_paths}
    monkeypatch.setitem(sys.modules, "folder_paths", types.SimpleNamespace(**paths))
    scripts = types.SimpleNamespace(get_path=lambda *_: str(comfy.scripts))
    monkeypatch.setattr(nodes.own_server, "sysconfig", scripts)
    monkeypatch.setattr(nodes.server, "DEFAULT_URL", f"http://{refusing}")
    monkeypatch.setattr(nodes.server, "_LIST_LIFETIME", 0)
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.setenv("BOXSERVE_CACHE_DIR", str(comfy.cache))
    yield comfy
    if comfy.server:
        comfy.server.communicate()


def add(path, label):
    """A checkpoint for the quick exporter, which finds only `label`."""
    shutil.move(tiny_yolo(path.with_suffix(".torchscript"), labels=[label]), path)


def test_only_what_is_used_is_exported_and_a_later_checkpoint_is_picked_up(comfy):
    add(comfy.models / "bbox/first.pt", "face")
    add(comfy.models / "segm/unused.pt", "person")
    assert comfy.menu() == ["bbox/first", "segm/unused"] and comfy.server is None
    assert comfy.labels("bbox/first.pt") == comfy.labels("bbox/first") == {"face"}

    add(comfy.models / "bbox/my own/später [v2].pt", "hand")
    assert "bbox/my own/später [v2]" in comfy.menu()
    assert comfy.labels("bbox\\my own\\später [v2].pt") == {"hand"}
    assert comfy.exported() == ["first.pt", "später [v2].pt"]


def test_the_run_straight_after_a_checkpoint_is_replaced_uses_the_new_one(comfy):
    add(comfy.models / "bbox/m[1].pt", "before")
    version = comfy.version("bbox/m[1].pt")
    assert comfy.labels("bbox/m[1].pt") == {"before"}
    assert comfy.version("bbox/m[1].pt") == version

    add(comfy.models / "bbox/m[1].pt", "after")
    assert comfy.version("bbox/m[1].pt") != version
    assert comfy.labels("bbox/m[1].pt") == {"after"}
    assert len(list(comfy.cache.rglob("*.torchscript"))) == 1


def test_the_folders_of_extra_model_paths_are_searched_after_comfyuis_own(comfy, tmp_path):
    add(comfy.models / "bbox/both.pt", "own")
    add(tmp_path / "adetailer/both.pt", "other")
    add(tmp_path / "adetailer/shared.pt", "shared")
    (tmp_path / "adetailer/circle").symlink_to(tmp_path / "adetailer")
    (tmp_path / "adetailer/dangling.pt").symlink_to(tmp_path / "gone")
    comfy.extra_paths["ultralytics_bbox"] = [str(tmp_path / "adetailer"), "/no/such"], {".pt"}

    assert comfy.menu() == ["bbox/both", "bbox/shared"]
    assert (comfy.labels("bbox/both.pt"), comfy.labels("bbox/shared.pt")) == ({"own"}, {"shared"})


def test_a_checkpoint_that_is_missing_or_refused_says_why_and_what_to_do(comfy):
    add(comfy.models / "bbox/strange.pt", "face")
    with pytest.raises(RuntimeError, match=r"no model 'bbox/gone.pt'.*are: bbox/strange\."):
        comfy.labels("bbox/gone.pt")
    comfy.settings.write_text("[server]\ntrust = bbox/other.pt")
    with pytest.raises(RuntimeError, match=r"strange.pt: .* add its name to trust in .*settings"):
        comfy.labels("bbox/strange.pt")
    comfy.settings.write_text("[server]\ntrust = bbox/other.pt, bbox/strange.pt")
    assert comfy.labels("bbox/strange") == {"face"}


def test_advice_to_install_the_exporter_spares_comfyuis_pytorch(comfy):
    add(comfy.models / "bbox/m.pt", "face")
    script = f"#!{sys.executable}\nraise SystemExit({INSTALL_ADVICE!r})"
    (comfy.scripts / "boxserve-models").write_text(script)
    with pytest.raises(RuntimeError, match="environment of its own, or it replaces ComfyUI's"):
        comfy.labels("bbox/m")


def test_what_is_meant_for_others_does_not_reach_it_and_it_is_started_again(comfy, monkeypatch):
    add(comfy.models / "bbox/m.pt", "face")
    for name in ("BOXSERVE_TOKEN", "BOXSERVE_TOKEN_FILE", "BOXSERVE_TLS_CERT", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    comfy.settings.write_text("[server]\nca = missing.pem")
    assert comfy.labels("bbox/m") == {"face"}
    assert "OMP_NUM_THREADS" not in psutil.Process(comfy.server.pid).environ()

    comfy.server.kill()
    comfy.server.communicate()
    assert comfy.labels("bbox/m") == {"face"}


def test_programs_in_another_environment_are_named_in_the_settings(comfy, tmp_path, monkeypatch):
    add(comfy.models / "bbox/m.pt", "face")
    shutil.move(comfy.scripts, tmp_path / "other")
    with pytest.raises(RuntimeError, match="the nodes start it themselves, once program in"):
        comfy.labels("bbox/m")
    comfy.settings.write_text("[server]\nprogram = ~/mistyped/boxserve-models")
    with pytest.raises(RuntimeError, match="mistyped/boxserve-models', which is not a program"):
        comfy.labels("bbox/m")
    monkeypatch.setenv("HOME", str(tmp_path))
    comfy.settings.write_text("[server]\nprogram = ~/other/boxserve-models")
    assert comfy.labels("bbox/m") == {"face"}


def test_a_server_at_the_usual_address_is_used_instead(comfy, tmp_path, monkeypatch):
    add(comfy.models / "bbox/m.pt", "own")
    tiny_yolo(tmp_path / "served/bbox/m.torchscript", labels=["running"])
    with Server(tmp_path / "served") as running:
        monkeypatch.setattr(comfy.nodes.server, "DEFAULT_URL", running.http)
        assert comfy.labels("bbox/m.pt") == {"running"} and comfy.server is None


@pytest.fixture
def start_comfyui(refusing, tmp_path):
    """In a process of its own, with `first` as its checkpoint and the exporter in `programs`."""
    started = []

    def start(first, programs):
        (tmp_path / "models/ultralytics/bbox").mkdir(parents=True)
        shutil.copy(first, tmp_path / "models/ultralytics/bbox/first.pt")
        pack = unpack_zip(tmp_path)
        (pack / "settings.ini").write_text(f"[server]\nprogram = {programs}/boxserve-models")
        variables = {
            "PATH": f"{BINARY.parent}:{os.environ['PATH']}",
            "BOXSERVE_CACHE_DIR": str(tmp_path / "cache"),
        }
        process = subprocess.Popen(
            [sys.executable, "-c", COMFYUI, pack, tmp_path / "models", f"http://{refusing}"],
            cwd=ROOT,
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_a_real_checkpoint_is_served_on_loopback_until_comfyui_is_killed(start_comfyui):
    comfyui = start_comfyui(checkpoint("yolo11n"), sysconfig.get_path("scripts"))
    assert int(comfyui.stdout.readline()) >= 10
    started = psutil.Process(comfyui.pid).children(recursive=True)
    (server,) = (one for one in started if one.name() == "boxserve")
    assert {one.laddr.ip.rpartition(":")[2] for one in server.net_connections()} == {"127.0.0.1"}

    comfyui.kill()
    wait_until(lambda: all(map(has_ended, started)), "the server to end")


def test_an_export_ends_with_comfyui_too(start_comfyui, tmp_path):
    programs = install_programs(tmp_path / "bin")
    (programs / "boxserve-models").write_text("#!/bin/sh\nsleep 600\n")
    comfyui = start_comfyui(__file__, programs)

    def started():
        return psutil.Process(comfyui.pid).children(recursive=True)

    wait_until(lambda: any(one.name() == "sleep" for one in started()), "the export to begin")
    exporting = started()
    comfyui.kill()
    wait_until(lambda: all(map(has_ended, exporting)), "the export to end")
