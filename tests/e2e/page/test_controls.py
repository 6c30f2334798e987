"""The ways to use the page: drop, paste, keyboard, phone, dark, and the view of models."""

import base64
import io
import shutil
import signal

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import boxserve
from tests.e2e.page.driver import ODD_MODEL, TOKEN, encoded
from tests.support.data import RCNN
from tests.support.server import Server, wait_until

BYTES = "Uint8Array.from(atob(text), (character) => character.charCodeAt(0))"
DROP = f"""(text) => {{
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([{BYTES}], "dropped.png"));
  return ["dragover", "drop"].map((type) => document.body.dispatchEvent(
    new DragEvent(type, {{ dataTransfer, bubbles: true, cancelable: true }})));
}}"""
COPY = f"""(text) => navigator.clipboard.write(
  [new ClipboardItem({{ "image/png": new Blob([{BYTES}], {{ type: "image/png" }}) }})])"""


def test_a_picture_is_dropped_or_pasted(tab, client):
    dropped, pasted = encoded(seed=1), encoded(seed=2)
    left_to_the_browser = tab.page.evaluate(DROP, base64.b64encode(dropped).decode())
    assert left_to_the_browser == [False, False]
    tab.settle()
    tab.assert_shows(client.detect(dropped))

    tab.page.evaluate(COPY, base64.b64encode(pasted).decode())
    tab.page.keyboard.press("Control+V")
    expect(tab["#file-name"]).to_have_text("image.png")
    tab.settle()
    tab.assert_shows(client.detect(pasted))


def test_the_keyboard_alone_is_enough(tab, client):
    def press_at(selector, *keys):
        for _ in range(20):
            if tab[f"{selector}:focus"].count():
                break
            tab.page.keyboard.press("Tab")
        else:
            pytest.fail(f"Tab never reaches {selector}")
        for key in keys:
            tab.page.keyboard.press(key)

    with tab.page.expect_file_chooser() as chooser:
        press_at("#pick", "Enter")
    chooser.value.set_files({"name": "a.png", "mimeType": "image/png", "buffer": encoded()})
    press_at("#model", "ArrowUp", "ArrowUp")
    press_at("#min-score", "ArrowRight", "ArrowRight")
    press_at("#with-masks", "Space")
    tab.settle()
    found = client.detect(encoded(), model="masks", min_score=0.27)
    tab.assert_shows(found)

    press_at("#detections", "ArrowDown", "ArrowDown")
    expect(tab["#tags span:visible"]).to_have_text([f"{found.labels[1]} {found.scores[1]:.2f}"])
    press_at("[name=language]", "ArrowRight")
    press_at("#copy", "Enter")
    expect(tab["#copy"]).to_have_text("Copied")
    copied = tab.page.evaluate("navigator.clipboard.readText()")
    assert copied.startswith("curl ")
    assert copied.endswith("?model=masks&min_score=0.27'")

    press_at("[href='#models']", "Enter")
    expect(tab["#devices"]).to_be_visible()


def test_only_options_that_the_model_honours_are_offered(tab, client):
    expect(tab["#nms-iou"]).to_be_visible()
    expect(tab["#with-masks"]).to_be_hidden()
    tab.set("Model", "masks")
    tab.set("Overlap allowed", 0.3)
    tab.set("Model", "rcnn")
    expect(tab["#nms-iou"]).to_be_hidden()
    expect(tab["#with-masks"]).to_be_hidden()
    expect(tab["option[value=broken]"]).to_be_disabled()

    photo = (RCNN / "pictures" / "0_256x256.png").read_bytes()
    tab.pick(photo)
    tab["#min-score"].press("Home")
    tab.settle()
    expect(tab["#min-score"]).to_have_value("0.05")
    tab.assert_shows(client.detect(photo, model="rcnn", min_score=0.05))


def test_a_bad_file_is_refused_in_the_servers_words_and_the_page_goes_on(tab, client):
    tab.pick(encoded())
    paper = b"%PDF-1.7 and no picture"
    with pytest.raises(boxserve.Error) as refused:
        client.detect(paper)
    tab.pick(paper, "paper.pdf")
    expect(tab["#error"]).to_have_text(refused.value.message)
    expect(tab["#frame"]).to_be_hidden()
    expect(tab["#found"]).to_be_hidden()

    tab.pick(encoded())
    expect(tab["#error"]).to_be_hidden()
    tab.assert_shows(client.detect(encoded()))


def test_a_slow_reply_does_not_replace_a_newer_one(tab, client):
    held = []
    tab.page.route("**/v1/detect?model=plain*", lambda route: held.append(route))
    with tab.page.expect_request("**/v1/detect?*") as slow:
        tab["#file"].set_input_files({"name": "a.png", "mimeType": "", "buffer": encoded()})
    with tab.page.expect_event("requestfailed") as abandoned:
        tab.set("Model", "landmarks")
    assert abandoned.value == slow.value
    expect(tab["#error"]).to_be_hidden()
    tab.assert_shows(client.detect(encoded(), model="landmarks"))


def test_models_and_devices_are_listed(tab, client):
    tab.page.get_by_role("link", name="Models").click()
    models, devices = client.models(), client.devices()
    names = [f"{each.name} · default" if each.is_default else each.name for each in models]
    expect(tab["#models h3"]).to_have_text(names)
    expect(tab["#models .state"]).to_have_text(["Failed", *["Ready"] * 5])
    expect(tab["#models .alert"]).to_have_text([client.model("broken").error])
    expect(tab["#models .note"]).to_contain_text([client.model("rcnn").fallbacks[0].reason])
    expect(tab["#devices h3"]).to_have_text([device.name for device in devices])
    expect(tab["#devices"]).to_contain_text(devices[-1].description)


def test_the_page_notices_a_first_model_and_a_server_that_has_gone(blank, server, tmp_path):
    blank.page.clock.install()
    (tmp_path / "broken.pt").write_text("not a model")
    with Server(tmp_path, ready=False) as empty:
        blank.page.goto(empty.http)
        expect(blank["#model-summary"]).to_contain_text("No model is ready")
        blank.pick(encoded())

        shutil.copy(server.models / "plain.torchscript", tmp_path)
        empty.process.send_signal(signal.SIGHUP)
        wait_until(lambda: empty.probe("readyz") == 200, "the model")
        blank.page.clock.fast_forward(5000)
        expect(blank["#found"]).to_be_visible()
        blank.assert_shows(empty.client().detect(encoded(), model="plain"))
    blank.page.clock.fast_forward(5000)
    expect(blank["#server-error"]).to_contain_text("does not answer")


def test_a_phone_needs_no_sideways_scrolling(blank, guarded):
    blank.page.set_viewport_size({"width": 320, "height": 640})
    tab = blank.open(guarded.http, TOKEN)
    tab.pick(encoded(), "long" * 40 + ".png")
    tab.assert_shows(guarded.client(token=TOKEN).detect(encoded(), model=ODD_MODEL))
    assert tab["#frame"].bounding_box()["width"] > 280
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 320
    tab.page.get_by_role("link", name="Models").click()
    tab["#models summary"].click()
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 320


def test_light_and_dark_follow_the_system(tab):
    def greys(scheme):
        tab.page.emulate_media(color_scheme=scheme)
        heading = tab["#invitation h2"].screenshot()
        return np.asarray(Image.open(io.BytesIO(heading)).convert("L"))

    light, dark = greys("light"), greys("dark")
    assert np.median(light) > 200 and light.min() < 60
    assert np.median(dark) < 60 and dark.max() > 200
