"""Prints, as JSON, the public names of whichever package boxserve is on the path."""

import dataclasses
import inspect
import json

import boxserve


def parameters(function):
    def default(parameter):
        plain = isinstance(parameter.default, str | float | int | None)
        return {"default": parameter.default} if plain else {}

    return [
        {"name": name, "kind": each.kind.name, "required": each.default is each.empty}
        | default(each)
        for name, each in inspect.signature(function).parameters.items()
        if not name.startswith("_")
    ]


def members(kind):
    found = dict.fromkeys(getattr(kind, "__annotations__", ()))
    if dataclasses.is_dataclass(kind):
        found |= dict.fromkeys(field.name for field in dataclasses.fields(kind))
    for name, member in inspect.getmembers(kind):
        if inspect.isfunction(member):
            found[name] = parameters(member)
        elif not inspect.isroutine(member):
            found[name] = None
    # Only the client makes a Detections.
    special = () if kind is boxserve.Detections else ("__init__", "__new__")
    return {name: value for name, value in found.items() if name[0] != "_" or name in special}


exported = {name: getattr(boxserve, name) for name in boxserve.__all__}
print(
    json.dumps({n: members(kind) if inspect.isclass(kind) else {} for n, kind in exported.items()})
)
