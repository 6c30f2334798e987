"""The way to the server.

Its address and token come from this machine, never from a workflow. Workflows are shared, and are
saved inside every image: one could leak the token, or send it and the images to a stranger.
"""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from . import checkpoints, own_server, settings
from .bundled import boxserve
from .settings import SETTINGS_FILE, ServerError

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

DEFAULT_URL = "http://127.0.0.1:8051"
NO_MODELS = "(start boxserve, then press R)"

# ComfyUI asks for the list many times in a row, on the thread that serves its page.
_LIST_TIMEOUT = 1.5
_LIST_LIFETIME = 3.0

_TLS_KEYS = {"ca", "cert", "key"}

# How long the nodes' own server may take to notice a new export.
_NOTICE_SECONDS = 30

_OWN_SERVER = own_server.OwnServer()


def _read_settings() -> dict[str, str]:
    return settings.read("server", url="BOXSERVE_URL", token="BOXSERVE_TOKEN")


def _own_programs(chosen: dict[str, str]) -> own_server.Programs | None:
    """None unless the nodes' own server is the one to use. An address means that server alone."""
    if chosen.get("url", DEFAULT_URL) != DEFAULT_URL or not settings.is_on(chosen, "start"):
        return None
    programs = own_server.find_programs(chosen.get("program"))
    if programs and (_OWN_SERVER.was_started or not own_server.answers(DEFAULT_URL)):
        return programs
    return None


def _client(chosen: dict[str, str], retries: int) -> tuple[boxserve.Client, str]:
    url = chosen.get("url", DEFAULT_URL)
    url = url if "://" in url else f"http://{url}"
    files = {key: SETTINGS_FILE.parent / chosen[key] for key in chosen.keys() & _TLS_KEYS}
    try:
        tls = boxserve.Tls(**files) if files else False
        return boxserve.Client(url, token=chosen.get("token"), tls=tls, retries=retries), url
    except (ValueError, OSError) as error:
        raise ServerError(f"Check BOXSERVE_URL and {SETTINGS_FILE}: {error}") from error


@contextlib.contextmanager
def connect(retries: int = 2, may_start: bool = True) -> Iterator[boxserve.Client]:
    """A client for the settings as they are now, whose failures say what to do."""
    chosen = _read_settings()
    if may_start and (programs := _own_programs(chosen)):
        chosen = {"url": _OWN_SERVER.start(programs)}
    client, url = _client(chosen, retries)
    try:
        with client:
            yield client
    except boxserve.Error as error:
        raise ServerError(_explain(error, url)) from error


def _explain(error: boxserve.Error, url: str) -> str:
    if error.code == "UNAVAILABLE":
        return (
            f"boxserve is not ready at {url}. To start it, install boxserve[server,export] in an "
            "environment other than ComfyUI's (on Windows, inside WSL2), and run:\n"
            "    boxserve-models serve /path/to/ComfyUI/models/ultralytics\n"
            f"On Linux the nodes start it themselves, once program in {SETTINGS_FILE} is the path "
            "of boxserve-models.\n"
            "If it runs elsewhere, put its address in that file.\n"
            f"Details: {error.message}"
        )
    if error.code == "UNAUTHENTICATED":
        return f"boxserve at {url} wants its token. Put it in {SETTINGS_FILE} or BOXSERVE_TOKEN."
    # Everything else that the server names is an input of the same name.
    return f"boxserve at {url}: " + re.sub(r"\bmin_score\b", "threshold", str(error))


def _served_as(name: str) -> str:
    """Workflows from Impact Pack name the checkpoint, with backslashes if they are from Windows."""
    return name.replace("\\", "/").removesuffix(".pt")


def _find(client: boxserve.Client, name: str, patience: float = 0) -> boxserve.Model:
    deadline = time.monotonic() + patience
    while True:
        served = {each.name for each in client.models()}
        if name in served:
            return client.model(name)
        if _served_as(name) in served or time.monotonic() >= deadline:
            return client.model(_served_as(name))
        time.sleep(0.1)


def _checkpoint(model: str) -> checkpoints.Checkpoint:
    found = checkpoints.by_name()
    if checkpoint := found.get(_served_as(model)):
        return checkpoint
    folders = ", ".join(dict.fromkeys(str(folder) for _, folder in checkpoints.folders()))
    problem = "No model is chosen" if model == NO_MODELS else f"There is no model {model!r}"
    raise ServerError(
        f"{problem}. Press R to refresh the list, then choose one. "
        f"The .pt files in {folders} are: {', '.join(found) or 'none yet'}."
    )


def describe(model: str) -> boxserve.Model:
    chosen, patience = _read_settings(), 0
    if programs := _own_programs(chosen):
        checkpoint = _checkpoint(model)
        trusted = {_served_as(name.strip()) for name in chosen.get("trust", "").split(",")}
        model = _OWN_SERVER.export(programs, checkpoint, checkpoint.name in trusted)
        patience = _NOTICE_SECONDS
    with connect() as client:
        if model != NO_MODELS:
            found = _find(client, model, patience)
            if found.unloaded:  # It says what it gives only once it has been loaded.
                client.detect(np.zeros((32, 32, 3), np.uint8), model=found.name)
            return client.model(found.name) if found.unloaded else found
        names = ", ".join(each.name for each in client.models()) or "none yet"
    raise ServerError(f"Press R to refresh the list, then choose a model. The server has: {names}.")


def version_of(model: str | None) -> str | float:
    """Changes when the model or its settings do. NaN, which equals nothing, if it is not known."""
    with contextlib.suppress(ServerError):
        if model is not None:
            if _own_programs(_read_settings()):
                return _checkpoint(model).version()
            found = describe(model)
            return f"{found.model_digest} {found.generation}"
    return float("nan")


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
            with contextlib.suppress(ServerError):
                self._names = self._ask()
            self._expires = time.monotonic() + _LIST_LIFETIME
        return list(self._names) or [NO_MODELS]

    @staticmethod
    def _ask() -> list[str]:
        # A menu starts nothing, and lists what the nodes' own server would serve.
        if _own_programs(_read_settings()):
            return list(checkpoints.by_name())
        with connect(retries=0, may_start=False) as client:
            models = client.models(timeout=_LIST_TIMEOUT)
        return [model.name for model in models if model.state != "FAILED"]
