"""Models and their working memory come and go, and the process follows."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import boxserve
from tests.support.models import picture, tiny_yolo, ultralytics_export
from tests.support.server import Server, wait_until
from tests.support.simulated.zoo import folder_of

MIB = 1 << 20


def loaded(client):
    return {model.name for model in client.models() if not model.unloaded}


def test_models_load_on_demand_and_the_least_recently_used_goes(tmp_path):
    for name in "abc":
        tiny_yolo(tmp_path / f"{name}.ts", labels=[name])
    with Server(tmp_path / "a.ts") as server:
        size = server.client().model("a").memory_bytes

    with Server(tmp_path, "--load", "on-demand", "--model-memory-limit", size * 5 // 2) as server:
        client = server.client(retries=0)
        assert [model.state for model in client.models()] == ["READY"] * 3
        assert loaded(client) == set()
        for name, kept in zip("abac", ["a", "ab", "ab", "ac"], strict=True):
            assert set(client.detect(picture(), model=name).labels) == {name}
            assert loaded(client) == set(kept)
        wait_until(lambda: server.metric("boxserve_model_evictions_total", model="b"), "its count")
        assert server.metric("boxserve_model_memory_bytes") == 2 * size

        walk = random.Random(0).choices("abc", k=60)
        with ThreadPoolExecutor(8) as pool:
            answers = pool.map(lambda name: client.detect(picture(), model=name).labels[0], walk)
            assert list(answers) == walk


def test_the_limit_bounds_what_the_process_really_takes(tmp_path):
    for number in range(10):
        (tmp_path / f"{number}.ts").symlink_to(ultralytics_export("yolov8n", dynamic=True))
    flags = ("--load", "on-demand", "--model-memory-limit", "150MiB")
    with Server(tmp_path, *flags) as server:
        client = server.client(retries=0)
        client.detect(picture(), model="0")
        with_one = server.memory("VmHWM")
        for number in range(1, 10):
            client.detect(picture(), model=str(number))
        assert 2 <= len(loaded(client)) <= 8
        assert server.memory("VmHWM") < with_one + 200 * MIB


def test_working_memory_goes_back_when_its_model_is_removed(tmp_path):
    tiny_yolo(tmp_path / "small.ts")
    with Server(tmp_path, "--poll-interval", "50ms") as server:
        client = server.client()
        client.detect(picture(), model="small")
        before = server.memory("RssAnon")

        (tmp_path / "large.yaml").write_text("input_size: 2560")
        shutil.copy(ultralytics_export("yolo11n", dynamic=True), tmp_path / ".large")
        (tmp_path / ".large").rename(tmp_path / "large.ts")
        wait_until(lambda: server.metric("boxserve_model_state", state="ready") == 2, "the load")
        client.detect(picture(0, 640, 640), model="large")
        assert server.memory("RssAnon") > before + 200 * MIB

        (tmp_path / "large.ts").unlink()
        wait_until(lambda: server.memory("RssAnon") < before + 60 * MIB, "the memory", 30)


def test_tiles_are_charged_at_the_size_that_the_network_sees(tmp_path):
    (folder_of(tmp_path, "detr") / "detr.yaml").write_text("min_size: 800\nmax_size: 800")
    image, tiling = np.zeros((256, 256, 3), np.uint8), boxserve.Tiling(tile_size=64)
    with Server(tmp_path, "--max-pixels-in-flight", "4MP", "--max-pixels", "4MP") as server:
        client = server.client(retries=0)
        client.detect(image)
        with pytest.raises(boxserve.Error, match="--max-pixels-in-flight") as refusal:
            client.detect(image, tiling=tiling)
    assert refusal.value.code == "RESOURCE_EXHAUSTED"
