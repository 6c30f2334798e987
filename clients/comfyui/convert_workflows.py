"""Copies saved workflows, with boxserve's provider in place of UltralyticsDetectorProvider.

NAME.json is left as it is, and NAME.boxserve.json is written beside it. It needs only Python.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

OLD, NEW = "UltralyticsDetectorProvider", "BoxserveDetectorProvider"
OLD_INPUT, NEW_INPUT = "model_name", "model"
SUFFIX = ".boxserve.json"


def _objects_in(value: Any) -> Iterator[dict[str, Any]]:
    """At any depth, since subgraphs hold nodes too."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _objects_in(item)


def _as_in_menu(value: Any) -> Any:
    """The nodes take `bbox/face.pt` too, but ComfyUI's page would mark it as a missing model."""
    if isinstance(value, str) and re.fullmatch(r"(bbox|segm)[/\\].+\.pt", value):
        return value.replace("\\", "/").removesuffix(".pt")
    return value


def _convert_values(node: dict[str, Any]) -> None:
    for key in ("widgets_values", "widgets_values_named"):
        values = node.get(key)
        if isinstance(values, list):
            node[key] = list(map(_as_in_menu, values))
        elif isinstance(values, dict):
            node[key] = {name: _as_in_menu(value) for name, value in values.items()}


def _rename_input(part: Any) -> None:
    for item in _objects_in(part):
        item.update({key: NEW_INPUT for key, value in item.items() if value == OLD_INPUT})
        if OLD_INPUT in item:
            item[NEW_INPUT] = item.pop(OLD_INPUT)


def _convert_provider(node: dict[str, Any]) -> None:
    node["type"] = NEW
    properties = node.get("properties") or {}
    # Or ComfyUI would offer to install the old pack, and to download its model.
    for key in ("cnr_id", "aux_id", "ver", "models"):
        properties.pop(key, None)
    node["properties"] = properties | {"Node name for S&R": NEW}
    _convert_values(node)
    _rename_input([node.get("inputs"), node.get("widgets_values_named")])


def _convert_graph(graph: dict[str, Any], everything: list[dict[str, Any]]) -> int:
    """A graph's providers, and the nodes that hold a provider's value for it."""
    providers = [node for node in graph["nodes"] if node.get("type") == OLD]
    if not providers:
        return 0
    for node in providers:
        _convert_provider(node)

    links = {socket.get("link") for node in providers for socket in node.get("inputs") or ()}
    for node in (node for node in graph["nodes"] if node.get("type") == "PrimitiveNode"):
        if any(links.intersection(output.get("links") or ()) for output in node["outputs"]):
            _convert_values(node)
            _rename_input(node["outputs"])

    # A subgraph is used through nodes of its own type, which may show its widgets.
    ids = {str(node["id"]) for node in providers}
    for node in (item for item in everything if "id" in graph and item.get("type") == graph["id"]):
        _convert_values(node)
        for shown in (node.get("properties") or {}).get("proxyWidgets", ()):
            if str(shown[0]) in ids and shown[1] == OLD_INPUT:
                shown[1] = NEW_INPUT
    return len(providers)


def _convert_api_node(node: dict[str, Any]) -> None:
    node["class_type"] = NEW
    node["inputs"] = {NEW_INPUT: _as_in_menu(node["inputs"][OLD_INPUT])}
    if node.get("_meta") == {"title": OLD}:
        del node["_meta"]


def convert(workflow: Any) -> int:
    """Changes a workflow or an API prompt in place, and returns how many nodes it had to."""
    count, everything = 0, list(_objects_in(workflow))
    for item in everything:
        if any(inner.get("type") == OLD for inner in _objects_in(item.get("groupNodes"))):
            raise ValueError(
                "its detector is in a group node, whose values would shift. In ComfyUI, choose "
                "Convert to Nodes on the group, and save it again"
            )
    for item in everything:
        if item.get("class_type") == OLD:
            _convert_api_node(item)
            count += 1
        elif isinstance(item.get("nodes"), list):
            graph = item | {"nodes": [node for node in item["nodes"] if isinstance(node, dict)]}
            count += _convert_graph(graph, everything)
    return count


def convert_file(path: Path) -> str:
    if path.suffix.lower() == ".png":
        raise ValueError("it is an image. Open it in ComfyUI, and export its workflow")
    try:
        workflow = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"it is not JSON: {error}") from None
    try:
        count = convert(workflow)
    except (LookupError, TypeError, AttributeError):
        raise ValueError("it is not laid out as ComfyUI saves one. Save it from there") from None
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
        except (OSError, ValueError) as error:
            print(f"{str(path)!a} is not converted: {error}.", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
