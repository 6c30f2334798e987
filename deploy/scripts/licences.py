"""Gathers the licences of the conda packages that a bundled server is made from."""

import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
# Header-only, so they are in the program although it loads nothing of theirs.
COMPILED_IN = ("cli11", "cpp-httplib", "nlohmann_json")
# GCC's run-time libraries may be linked to a program under any licence. Their packages hold that
# exception but not the GPL that it amends, which the linker's package has.
GCC_RUNTIME = "GPL-3.0-only WITH GCC-exception-3.1"
GPL_TEXT = ("binutils_impl_linux-64", "info/licenses/COPYING3")

INTRODUCTION = """\
boxserve is under the Apache License 2.0, in LICENSE. It comes with the libraries below, each under
the terms in the folder of its name. They are conda-forge's builds, whose recipes and patches are in
the conda package of the same name, version and build. Those under the LGPL, or the GPL with GCC's
exception, are shared libraries that you may replace; their source is at the address given.
"""


def _source_address(package: Path) -> str:
    recipes = sorted(package.glob("info/recipe/*.yaml"))
    text = "".join(recipe.read_text() for recipe in recipes)
    return str(re.findall(r"url:[\s-]+(\w+://[^\s{]+\.tar\.\w+)\s", text)[0])


def _copy_texts(record: dict[str, Any], folder: Path) -> None:
    package = Path(record["extracted_package_dir"])
    places = [path for top in ("info", "share") if (path := package / top / "licenses").is_dir()]
    if not places:
        sys.exit(
            f"package: {package} has no licence text for {record['name']}. If conda's cache "
            "was cleaned, delete .env/cpu and run again."
        )
    for place in places:
        shutil.copytree(place, folder, dirs_exist_ok=True)


def write_licences(files: set[Path], environment: Path, folder: Path) -> None:
    """Exits if a package's terms would bind the whole program, or its text is missing."""
    names = {str(file.relative_to(environment)) for file in files}
    every = [json.loads(path.read_text()) for path in environment.glob("conda-meta/*.json")]
    records = {record["name"]: record for record in every}
    entries = [INTRODUCTION]
    for name, record in sorted(records.items()):
        if name not in COMPILED_IN and names.isdisjoint(record["files"]):
            continue
        licence = record.get("license") or ""
        if not licence or re.search(r"\bA?GPL", licence.replace(GCC_RUNTIME, "")):
            sys.exit(f"package: {name} cannot be bundled, since its licence is '{licence}'.")
        _copy_texts(record, folder / name)
        entry = f"{name} {record['version']} {record['build']}\n  {licence}\n"
        if "GPL" in licence:
            entry += f"  {_source_address(Path(record['extracted_package_dir']))}\n"
        if licence == GCC_RUNTIME:
            owner, text = GPL_TEXT
            shutil.copy(Path(records[owner]["extracted_package_dir"], text), folder / name)
        entries.append(entry)
    shutil.copy(ROOT / "LICENSE", folder)
    (folder / "README.txt").write_text("\n".join(entries))
