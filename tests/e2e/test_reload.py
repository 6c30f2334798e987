"""The served models follow their folder."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import boxserve
from tests.support.models import picture, tiny_yolo
from tests.support.server import BINARY, Server, run_boxserve, wait_until

PICTURE = picture(0, 320, 240)
POLL = ("--poll-interval", "20ms")


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    return {
        name: tiny_yolo(folder / f"{name}.torchscript", seed=seed, labels=[name])
        for seed, name in enumerate(("old", "new"))
    }


def answering(client, model="m"):
    """The label that tells which version answered."""
    return client.detect(PICTURE, model=model).labels[0]


def ready(client):
    return [model.name for model in client.models() if model.state == "READY"]


def test_models_come_and_go_without_a_restart(tmp_path, versions):
    with Server(tmp_path, *POLL, ready=False) as server:
        client = server.client()
        server.wait_for_log("no model is ready")
        assert server.probe("readyz") == 503

        shutil.copy(versions["old"], tmp_path / "m.torchscript")
        wait_until(lambda: ready(client) == ["m"], "the new model")
        assert answering(client) == "old"
        assert server.probe("readyz") == 200

        (tmp_path / "m.yaml").write_bytes("\ufefflabels:\r\n  - été\r\n".encode())
        wait_until(lambda: answering(client) == "été", "the YAML")
        (tmp_path / "m.yaml").unlink()
        wait_until(lambda: answering(client) == "old", "the YAML to go")

        (tmp_path / "m.torchscript").unlink()
        wait_until(lambda: not client.models(), "the model to go")
        with pytest.raises(boxserve.Error) as refusal:
            answering(client)
        assert refusal.value.code == "NOT_FOUND"


def test_a_slow_copy_over_a_model_fails_no_request(tmp_path, versions):
    shutil.copy(versions["old"], tmp_path / "m.torchscript")
    replacement = versions["new"].read_bytes()
    stop = threading.Event()

    def keep_asking(client):
        answers = [answering(client)]
        while not stop.is_set() or answers[-1] == "old":
            answers.append(answering(client))
        return answers

    with Server(tmp_path, *POLL) as server, ThreadPoolExecutor(1) as pool:
        client = server.client(retries=0)
        with (tmp_path / "m.torchscript").open("wb", buffering=0) as copy:
            copy.write(replacement[: len(replacement) // 2])
            wait_until(lambda: "cut short" in client.model("m").error, "the half to be refused")
            assert client.model("m").state == "READY"
            assert answering(client) == "old"
            asking = pool.submit(keep_asking, client)
            copy.write(replacement[len(replacement) // 2 :])
        stop.set()
        assert asking.result(timeout=300)[-1] == "new"
        assert (client.model("m").generation, client.model("m").error) == (2, "")
        assert server.metric("boxserve_model_loads_total", model="m", result="failed") >= 1


def test_a_kubernetes_symlink_swap_is_followed(tmp_path, versions):
    for name, file in versions.items():
        (tmp_path / f"..{name}").mkdir()
        shutil.copy(file, tmp_path / f"..{name}" / "m.torchscript")
    (tmp_path / "..data").symlink_to("..old")
    (tmp_path / "m.torchscript").symlink_to("..data/m.torchscript")
    with Server(tmp_path, *POLL) as server:
        client = server.client(retries=0)
        assert (ready(client), answering(client)) == (["m"], "old")
        (tmp_path / "..data_tmp").symlink_to("..new")
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")
        shutil.rmtree(tmp_path / "..old")
        wait_until(lambda: answering(client) == "new", "the swap")


def test_sighup_reloads_when_polling_is_off(tmp_path, versions):
    shutil.copy(versions["old"], tmp_path / "m.torchscript")
    with Server(tmp_path, "--poll-interval", "0") as server:
        client = server.client()
        shutil.copy(versions["new"], tmp_path / "m.torchscript")
        assert answering(client) == "old"
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: answering(client) == "new", "the reload")


def test_a_config_folder_that_vanishes_does_not_reset_the_models(tmp_path, versions):
    config = tmp_path / "config"
    config.mkdir()
    (config / "old.yaml").write_text("labels: [configured]")
    with Server(versions["old"], "--model-config", config, *POLL) as server:
        client = server.client()
        config.rename(tmp_path / "away")
        server.wait_for_log("--model-config")
        assert (answering(client, "old"), client.model("old").generation) == ("configured", 1)

        (tmp_path / "away/old.yaml").write_text("labels: [back]")
        (tmp_path / "away").rename(config)
        wait_until(lambda: answering(client, "old") == "back", "the folder's return")


def test_a_mistyped_config_folder_stops_the_start(tmp_path, versions):
    result = run_boxserve("serve", "--models", versions["old"], "--model-config", tmp_path / "cnfg")
    assert result.returncode == 1 and "cnfg" in result.stderr


def test_models_in_a_subfolder_that_cannot_be_read_keep_serving(tmp_path, versions):
    subfolder = tmp_path / "models" / "team"
    subfolder.mkdir(parents=True)
    shutil.copy(versions["old"], subfolder / "m.torchscript")
    # Root reads whatever the permissions say, unless it gives that up.
    limited = "setpriv --bounding-set -dac_override,-dac_read_search" if os.getuid() == 0 else ""
    launcher = tmp_path / "launcher"
    launcher.write_text(f'#!/bin/sh\nexec {limited} "{BINARY}" "$@"\n')
    launcher.chmod(0o755)
    with Server(subfolder.parent, *POLL, binary=launcher) as server:
        subfolder.chmod(0)
        server.wait_for_log("'team': Permission denied")
        assert answering(server.client(), "team/m") == "old"
        subfolder.chmod(0o755)
        assert server.client().model("team/m").generation == 1
