"""Compares today's answers with those that were recorded. Today's may hold more."""

import json
from pathlib import Path

HERE = Path(__file__).parent
IMAGE = HERE / "images/scene.jpg"
_PIXELS = {"x", "y", "x1", "y1", "x2", "y2", "box", "keypoints"}


def recorded(name):
    return json.loads((HERE / "recorded" / f"{name}.json").read_bytes())


def assert_holds(actual, expected, where="", tolerance=0.001):
    """Every key of `expected` is in `actual`, at any depth, with its value. {} is any value."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{where}/{key} is gone"
            assert_holds(actual[key], value, f"{where}/{key}", 0.05 if key in _PIXELS else 0.001)
    elif isinstance(expected, list):
        assert len(actual) == len(expected), f"{where} has {len(actual)}, not {len(expected)}"
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_holds(*pair, f"{where}/{index}", tolerance)
    elif isinstance(expected, float):
        assert abs(actual - expected) <= tolerance, f"{where} is {actual}, not {expected}"
    else:
        assert actual == expected, f"{where} is {actual!r}, not {expected!r}"
