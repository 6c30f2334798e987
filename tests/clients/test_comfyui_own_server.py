"""With no server up, the nodes start one over ComfyUI's models folder. It ends with ComfyUI."""

import os
import shutil
import subprocess
import sys

import psutil

from tests.clients.comfy import unpack_zip
from tests.support.data import ROOT
from tests.support.models import checkpoint
from tests.support.server import BINARY, wait_until

# Answers each line that names a model with its menu, and the number of things that it finds.
COMFYUI = """
import sys, types, torch
from tests.clients.comfy import load_nodes, run_node
from tests.support.pictures import picture

sys.modules["folder_paths"] = types.SimpleNamespace(models_dir=sys.argv[2])
nodes = load_nodes(sys.argv[1])
nodes.server.DEFAULT_URL, nodes.server._LIST_LIFETIME = sys.argv[3], 0
for line in sys.stdin:
    menu = nodes.NODE_CLASS_MAPPINGS["BoxserveDetect"].INPUT_TYPES()["required"]["model"][0]
    detector, _ = run_node(nodes, "BoxserveDetectorProvider", model=line.strip())
    segs = detector.detect(torch.from_numpy(picture(1, 640, 480))[None] / 255, 0.25, 0, 1.0)
    print(len(segs[1]), *menu, flush=True)
"""


def test_it_starts_takes_up_a_later_checkpoint_and_ends_with_comfyui(refusing, tmp_path):
    folder = tmp_path / "models" / "ultralytics" / "bbox"
    folder.mkdir(parents=True)
    shutil.copy(checkpoint("yolo11n"), folder / "first.pt")
    variables = {
        "PATH": f"{BINARY.parent}:{os.environ['PATH']}",
        "BOXSERVE_CACHE_DIR": str(tmp_path / "cache"),
    }
    arguments = [unpack_zip(tmp_path), tmp_path / "models", f"http://{refusing}"]
    comfyui = subprocess.Popen(
        [sys.executable, "-c", COMFYUI, *arguments],
        cwd=ROOT,
        env=os.environ | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )

    def run(model):
        print(model, file=comfyui.stdin, flush=True)
        count, *menu = comfyui.stdout.readline().split()
        return int(count), menu

    with comfyui:
        try:
            count, menu = run("bbox/first.pt")
            assert count >= 10
            assert menu == ["bbox/first"]
            shutil.copy(folder / "first.pt", folder / "later.pt")
            assert run("bbox/later") == (count, ["bbox/first", "bbox/later"])
            started = psutil.Process(comfyui.pid).children(recursive=True)
            (server,) = (one for one in started if one.name() == "boxserve")
            assert {one.laddr.ip.rpartition(":")[2] for one in server.net_connections()} == {
                "127.0.0.1"
            }
        finally:
            comfyui.kill()

    def has_ended(process):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE

    wait_until(lambda: all(map(has_ended, started)), "the server and its watcher to end")
