"""Copies saved workflows, with boxserve's provider in place of UltralyticsDetectorProvider.

NAME.json is left as it is, and NAME.boxserve.json is written beside it. It needs only Python.
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

OLD, NEW = "UltralyticsDetectorProvider", "BoxserveDetectorProvider"
SUFFIX = ".boxserve.json"


def _objects_in(value: Any) -> Iterator[dict[str, Any]]:
    """At any depth, since subgraphs hold nodes too."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _objects_in(item)


def _convert_saved_node(node: dict[str, Any]) -> None:
    node["type"] = NEW
    properties = node.get("properties") or {}
    for key in ("cnr_id", "aux_id", "ver"):  # Or ComfyUI's manager would ask for the old pack.
        properties.pop(key, None)
    node["properties"] = properties | {"Node name for S&R": NEW}
    for socket in _objects_in(node.get("inputs")):
        socket.update({key: "model" for key, value in socket.items() if value == "model_name"})


def convert(workflow: Any) -> int:
    """Changes a workflow or an API prompt in place, and returns how many nodes it had to."""
    count = 0
    for item in list(_objects_in(workflow)):
        if any(inner.get("type") == OLD for inner in _objects_in(item.get("groupNodes"))):
            raise ValueError(
                "its detector is in a group node, whose values would shift. In ComfyUI, choose "
                "Convert to Nodes on the group, and save it again"
            )
        if item.get("class_type") == OLD:
            item["class_type"] = NEW
            item["inputs"] = {"model": item["inputs"]["model_name"]}
            count += 1
        elif item.get("type") == OLD:
            _convert_saved_node(item)
            count += 1
    return count


def convert_file(path: Path) -> str:
    if path.suffix.lower() == ".png":
        raise ValueError("it is an image. Open it in ComfyUI, and export its workflow")
    workflow = json.loads(path.read_bytes())
    count = convert(workflow)
    if count == 0:
        return f"it has no {OLD}"
    target = path.with_suffix(SUFFIX)
    if target.exists():
        return f"{target.name} is there already, and is left as it is"
    target.write_text(json.dumps(workflow, indent=2), encoding="ascii")
    return f"wrote {target.name}, with {count} of its nodes changed"


def _workflows_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = (file for file in path.rglob("*") if file.suffix.lower() == ".json" and file.is_file())
    return sorted(file for file in found if not file.name.endswith(SUFFIX))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, metavar="FILE_OR_FOLDER")
    status = 0
    for path in (file for named in parser.parse_args().paths for file in _workflows_at(named)):
        try:
            print(f"{str(path)!a}: {convert_file(path)}.")
        except (OSError, ValueError, KeyError) as error:
            print(f"{str(path)!a} is not converted: {error}.", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
