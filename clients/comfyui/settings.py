"""This machine's settings: settings.ini beside the nodes, and the variables that override it."""

import configparser
import os
import re
from pathlib import Path

SETTINGS_FILE = Path(__file__).with_name("settings.ini")


class ServerError(RuntimeError):
    """Its text is what ComfyUI shows to the user."""


def _unquoted(value: str) -> str:
    """Windows' Copy as Path adds quotes, and so do people."""
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", value)


def read(section: str, **variables: str) -> dict[str, str]:
    """The keys that are not empty. `variables` names the one that overrides each."""
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        parser.read(SETTINGS_FILE, encoding="utf-8-sig")  # Notepad may write a byte order mark.
    except (configparser.Error, UnicodeError):
        # The parser's own message quotes the line, which may be the token.
        message = f"{SETTINGS_FILE} must be UTF-8 text laid out as settings.example.ini is."
        raise ServerError(message) from None
    settings = {
        key: _unquoted(value)
        for name in parser.sections()
        if name.lower() == section
        for key, value in parser[name].items()
    }
    for key, variable in variables.items():
        settings[key] = os.environ.get(variable) or settings.get(key, "")
    return {key: value for key, value in settings.items() if value}


def is_on(settings: dict[str, str], key: str) -> bool:
    """Switches are on unless they are set off."""
    value = settings.get(key, "on")
    try:
        return configparser.ConfigParser.BOOLEAN_STATES[value.lower()]
    except KeyError:
        raise ServerError(f"{key} must be on or off, not {value!r}. See {SETTINGS_FILE}.") from None
