"""Where the tests' data is."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
RCNN = ROOT / "tests" / "data" / "rcnn"


def shared_data(relative: str | Path = "") -> Path:
    """A path among the third-party weights and photos. Skips without it.

    CI fails instead, unless BOXSERVE_TEST_DATA is "none".
    """
    folder = os.environ.get("BOXSERVE_TEST_DATA")
    if folder and (path := Path(folder).resolve() / relative).exists():
        return path
    reason = f"needs {relative or 'the test data'} under BOXSERVE_TEST_DATA ({folder or 'not set'})"
    if os.environ.get("CI") and folder != "none":
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)
