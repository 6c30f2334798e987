"""The way to the server.

Its address and token come from this machine, never from a workflow. Workflows are shared, and are
saved inside every image: one could leak the token, or send it and the images to a stranger.
"""

from __future__ import annotations

import configparser
import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .bundled import boxserve

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

SETTINGS_FILE = Path(__file__).with_name("settings.ini")
DEFAULT_URL = "http://127.0.0.1:8051"
NO_MODELS = "(start boxserve, then press R)"

# ComfyUI asks for the list many times in a row, on the thread that serves its page.
_LIST_TIMEOUT = 1.5
_LIST_LIFETIME = 3.0

_TLS_KEYS = {"ca", "cert", "key"}


class ServerError(RuntimeError):
    """Its text is what ComfyUI shows to the user."""


def _read_settings() -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read(SETTINGS_FILE, encoding="utf-8-sig")  # Notepad may write a byte order mark.
    except (configparser.Error, UnicodeError):
        # The parser's own message quotes the line, which may be the token.
        message = f"{SETTINGS_FILE} must be UTF-8 text laid out as settings.example.ini is."
        raise ServerError(message) from None
    settings = dict(parser["server"]) if "server" in parser else {}
    for key in ("url", "token"):
        settings[key] = os.environ.get(f"BOXSERVE_{key.upper()}") or settings.get(key, "")
    return {key: value for key, value in settings.items() if value}


@contextlib.contextmanager
def connect(retries: int = 2) -> Iterator[boxserve.Client]:
    """A client for the settings as they are now, whose failures say what to do."""
    settings = _read_settings()
    url = settings.get("url", DEFAULT_URL)
    url = url if "://" in url else f"http://{url}"
    files = {key: SETTINGS_FILE.parent / settings[key] for key in settings.keys() & _TLS_KEYS}
    try:
        tls = boxserve.Tls(**files) if files else False
        client = boxserve.Client(url, token=settings.get("token"), tls=tls, retries=retries)
    except (ValueError, OSError) as error:
        raise ServerError(f"Check BOXSERVE_URL and {SETTINGS_FILE}: {error}") from error
    try:
        with client:
            yield client
    except boxserve.Error as error:
        raise ServerError(_explain(error, url)) from error


def _explain(error: boxserve.Error, url: str) -> str:
    if error.code == "UNAVAILABLE":
        return (
            f"boxserve is not ready at {url}. To start it, run this in the boxserve folder "
            "(on Windows, inside WSL2):\n"
            "    ./run exec boxserve-models serve /path/to/ComfyUI/models/ultralytics\n"
            f"If it runs elsewhere, put its address in {SETTINGS_FILE}.\n"
            f"Details: {error.message}"
        )
    if error.code == "UNAUTHENTICATED":
        return f"boxserve at {url} wants its token. Put it in {SETTINGS_FILE} or BOXSERVE_TOKEN."
    return f"boxserve at {url}: {error}"


def describe(model: str) -> boxserve.Model:
    with connect() as client:
        if model != NO_MODELS:
            return client.model(model)
        names = ", ".join(each.name for each in client.models()) or "none yet"
    raise ServerError(f"Press R to refresh the list, then choose a model. The server has: {names}.")


def pixels_of(image: torch.Tensor) -> NDArray[np.uint8]:
    """The bytes of one [H, W, C] image, as Impact Pack's own detectors see them."""
    colors = image[..., :3].detach().float().cpu().numpy()
    return np.asarray((np.nan_to_num(colors) * 255).clip(0, 255), np.uint8)


class ModelList:
    """The names for a node's menu. While the server is away, they are the last ones seen."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._expires = 0.0

    def get(self) -> list[str]:
        if time.monotonic() >= self._expires:
            with contextlib.suppress(ServerError), connect(retries=0) as client:
                models = client.models(timeout=_LIST_TIMEOUT)
                self._names = [model.name for model in models if model.state != "FAILED"]
            self._expires = time.monotonic() + _LIST_LIFETIME
        return list(self._names) or [NO_MODELS]
