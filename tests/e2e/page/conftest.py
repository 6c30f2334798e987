"""One headless Chromium and two servers for all the tests of the page."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.e2e.page.driver import ODD_LABEL, ODD_MODEL, PATIENCE_MS, TOKEN, Tab
from tests.support.data import RCNN
from tests.support.server import Server
from tests.support.tiny import tiny_yolo

# No name resolves but the tests' own, and those to this machine.
RESOLVER_RULES = "MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")
    flags = [
        "--disable-background-networking",
        "--no-proxy-server",
        f"--host-resolver-rules={RESOLVER_RULES}",
    ]
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture(scope="package")
def server(browser, tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    tiny_yolo(models / "plain.torchscript")
    tiny_yolo(models / "landmarks.torchscript", keypoints=5)
    tiny_yolo(models / "masks.torchscript", masks=True)
    tiny_yolo(models / "oriented.torchscript", oriented=True)
    # Its thresholds are baked in, and the GPU that it asks for is absent.
    shutil.copy(RCNN / "detectron2" / "tracing.ts", models / "rcnn.ts")
    (models / "rcnn.yaml").write_text("device: cuda:7\nmin_size: 256\nmax_size: 448\n")
    (models / "broken.pt").write_text("not a model")
    with Server(models, "--default-model", "plain", "--allowed-hosts", "allowed.test") as running:
        yield running


@pytest.fixture(scope="package")
def guarded(browser, tmp_path_factory):
    """A server that wants a token, and whose names would hurt if they were taken as code."""
    models = tmp_path_factory.mktemp("guarded")
    tiny_yolo(models / f"{ODD_MODEL}.torchscript", labels=[ODD_LABEL], masks=True)
    (models / "token").write_text(TOKEN)
    with Server(models, "--token-file", models / "token") as running:
        yield running


@pytest.fixture(scope="package")
def context(browser):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as shared:
        shared.set_default_timeout(PATIENCE_MS)
        yield shared


@pytest.fixture
def blank(context):
    """A new tab. The test fails if a script in it throws."""
    tab = Tab(context.new_page())
    yield tab
    tab.page.close()
    assert not tab.errors


@pytest.fixture
def tab(blank, server):
    return blank.open(server.http)


@pytest.fixture(scope="package")
def client(server):
    return server.client()
