"""Somebody else's page calls the API, if --allowed-origins lets it."""

import base64

from tests.e2e.page.driver import TOKEN, encoded
from tests.support.loopback import site
from tests.support.server import Server
from tests.support.tiny import tiny_yolo

# Each call's status and number of detections, or the name of what fetch threw.
CALLS = """async ([server, token, base64]) => {
  const file = new Blob([Uint8Array.from(atob(base64), (c) => c.charCodeAt(0))]);
  const form = new FormData();
  form.append("image", file);
  const json = JSON.stringify({ image: `data:image/png;base64,${base64}` });
  const bearer = { Authorization: `Bearer ${token}` };
  const asJson = { ...bearer, "Content-Type": "application/json" };
  const calls = [[file, bearer], [form, bearer], [json, asJson], [file, {}]];
  return Promise.all(calls.map(([body, headers]) =>
    fetch(`${server}/v1/detect`, { method: "POST", body, headers }).then(
      async (reply) => [reply.status, (await reply.json()).detections?.length],
      (error) => error.name,
    )));
}"""


def test_only_an_allowed_page_can_call(blank, server, tmp_path):
    tiny_yolo(tmp_path / "tiny.torchscript")
    (tmp_path / "token").write_text(TOKEN)
    page = {"/": b"<!doctype html><title>An app</title>"}

    def call(origin, to):
        blank.page.goto(origin.url)
        return blank.page.evaluate(CALLS, [to.http, TOKEN, base64.b64encode(encoded()).decode()])

    with (
        site(page) as ours,
        site(page) as strangers,
        Server(
            tmp_path, "--allowed-origins", ours.url, "--token-file", tmp_path / "token"
        ) as opened,
    ):
        count = len(opened.client(token=TOKEN).detect(encoded()))
        assert count > 0 and call(ours, opened) == [[200, count]] * 3 + [[401, None]]
        for origin, closed in [(strangers, opened), (ours, server)]:
            served = closed.metric("boxserve_requests_total", code="OK")
            assert call(origin, closed) == ["TypeError"] * 4
            assert closed.metric("boxserve_requests_total", code="OK") == served
