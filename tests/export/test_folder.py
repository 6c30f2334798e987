"""A ComfyUI models/ultralytics folder is exported, or served, as a whole."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch

from tests.export.conftest import tree
from tests.support import oracles
from tests.support.models import checkpoint
from tests.support.parity import Agreement, distinct, seeded_photos
from tests.support.server import BINARY, Server, wait_until


@pytest.fixture
def comfyui(saved, tmp_path):
    folder = tmp_path / "ultralytics"
    for name in ("bbox", "segm"):
        (folder / name).mkdir(parents=True)
    torch.save(saved, folder / "bbox/face.pt")
    (folder / "bbox/cut\x1b[2J.pt").write_bytes((folder / "bbox/face.pt").read_bytes()[:100_000])
    (folder / "bbox/._face.pt").write_text("left by macOS")
    (folder / "bbox/notes.txt").write_text("not a model")
    (folder / "bbox/loop").symlink_to(folder)
    shutil.copy(checkpoint("yolo11n-seg"), folder / "segm/person.pt")
    return folder


def test_one_bad_file_loses_nothing_and_only_changes_are_redone(models, comfyui, saved, tmp_path):
    before, out = tree(comfyui), tmp_path / "out"

    status, said = models("export", comfyui, "--to", out, "--size=160")

    assert status == 1
    assert r"bbox/cut\x1b[2J.pt: it is cut short" in said
    assert "2 of 3 checkpoints" in said
    assert tree(out) == ["bbox/face.torchscript", "segm/person.torchscript"]
    assert tree(comfyui) == before

    names, replaced = tree(out), (out / "bbox/face.torchscript").read_bytes()
    inodes = [(out / name).stat().st_ino for name in names]
    saved["model"].names = {0: "retrained"}
    torch.save(saved, comfyui / "bbox/face.pt")
    _, said = models("export", comfyui, "--to", out, "--size=160")
    face, person = [(out / name).stat().st_ino for name in names]
    assert face != inodes[0]
    assert person == inodes[1]
    kept = f"bbox/.face.{hashlib.sha256(replaced).hexdigest()[:12]}.torchscript"
    assert tree(out) == [kept, *names] and kept in said
    assert (out / kept).read_bytes() == replaced


def test_a_folder_without_checkpoints_says_so(models, tmp_path):
    status, said = models("export", tmp_path, "--to", tmp_path)
    assert status == 1
    assert "no .pt checkpoint" in said


def test_one_command_serves_the_folder_on_the_cpu(comfyui, tmp_path, monkeypatch):
    # Server runs `BINARY serve --models DIR`.
    command = tmp_path / "command"
    command.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m boxserve.models serve "$3"\n')
    command.chmod(0o755)
    path = f"{BINARY.parent}:{os.environ['PATH']}"
    environment = {"BOXSERVE_CACHE_DIR": str(tmp_path / "cache"), "PATH": path}
    photos = seeded_photos(tmp_path, (640, 480))
    expected = oracles.ultralytics(checkpoint("yolo11n-seg"), "segment", photos)
    before = tree(comfyui)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    with Server(comfyui, binary=command, env=environment) as server:
        client = server.client()
        assert [model.name for model in client.models()] == ["bbox/face", "segm/person"]
        found = client.detect(photos[0], model="segm/person", with_masks=True)
        process = Path(f"/proc/{server.process.pid}")
        assert b"--device\0cpu\0" in (process / "cmdline").read_bytes()
        assert b"OMP_NUM_THREADS" not in (process / "environ").read_bytes()
    Agreement(0.5, 0.002, 0.25, ignore_empty_masks=True).check_all(photos, expected, [found])
    assert distinct(expected[0]) >= 10
    assert tree(comfyui) == before

    (comfyui / "segm/person.pt").unlink()
    with Server(comfyui, binary=command, env=environment) as server:
        assert [model.name for model in server.client().models()] == ["bbox/face"]
        assert "face.torchscript is up to date" in server.log()
        shutil.move(comfyui / "bbox/face.pt", comfyui / "bbox/later.pt")
        client = server.client()
        wait_until(lambda: [one.name for one in client.models()] == ["bbox/later"], "the new name")
