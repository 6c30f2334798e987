"""A file that was damaged on its way is never served, and costs no memory to refuse."""

import random
import shutil
import signal
import zipfile

import numpy as np
import pytest

from tests.support.models import picture, tiny_yolo, ultralytics_export
from tests.support.server import Server, wait_until

BLOCK = 4096


def contents(path):
    """What Python's own zip reader finds in the archive, or None if it finds damage."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except Exception:
        return None


def test_a_copy_with_a_zeroed_block_does_not_replace_the_model(tmp_path):
    whole = ultralytics_export("yolov8n", dynamic=True).read_bytes()
    served = tmp_path / "m.torchscript"
    served.write_bytes(whole)
    with Server(tmp_path, "--poll-interval", "0") as server:
        for count, start in enumerate(np.linspace(0, len(whole) - BLOCK, 13, dtype=int), 1):
            served.write_bytes(whole[:start] + bytes(BLOCK) + whole[start + BLOCK :])
            assert contents(served) is None
            server.process.send_signal(signal.SIGHUP)
            wait_until(lambda n=count: server.metric("boxserve_model_loads_total") > n, "the load")
            assert server.metric("boxserve_model_loads_total", result="failed") == count
        model = server.client().model("m")
    assert (model.state, model.generation) == ("READY", 1)


@pytest.mark.parametrize("seed", [0, 1])
def test_no_flipped_bit_changes_the_boxes_or_takes_memory(tmp_path, seed):
    original = tiny_yolo(tmp_path / "whole.ts", input_size=96)
    whole, chance = original.read_bytes(), random.Random(seed)
    for number in range(150):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        (tmp_path / f"{number}.ts").write_bytes(damaged)

    with Server(tmp_path) as server:
        client = server.client()
        expected = client.detect(picture(), model="whole")
        states = {model.name: model.state for model in client.models()}
        # A flip in padding or in a date harms nothing.
        for name in (name for name, state in states.items() if state == "READY"):
            found = client.detect(picture(), model=name)
            assert (found.boxes == expected.boxes).all() and found.labels == expected.labels, name
        assert server.memory("VmHWM") < 600 << 20
    assert len(expected.scores) >= 3
    assert list(states.values()).count("FAILED") >= 100


def test_an_archive_that_another_tool_has_packed_again_is_whole(tmp_path):
    original = tiny_yolo(tmp_path / "whole.ts")
    shutil.unpack_archive(original, tmp_path / ".unpacked", "zip")
    with zipfile.ZipFile(tmp_path / "again.ts", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted((tmp_path / ".unpacked").rglob("*")):
            archive.write(path, path.relative_to(tmp_path / ".unpacked"))
    with Server(tmp_path) as server:
        found, expected = (server.client().detect(picture(), model=m) for m in ("again", "whole"))
    assert len(expected.scores) >= 10
    np.testing.assert_array_equal(found.boxes, expected.boxes)
