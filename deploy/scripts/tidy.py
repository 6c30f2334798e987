"""clang-tidy over the build's own compile commands, remembering by content what has passed."""

import hashlib
import itertools
import json
import os
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

INCLUDE = re.compile(r'^\s*#\s*(?:include|define HWY_TARGET_INCLUDE)\s+"([^"]+)"', re.MULTILINE)
# Flags that change what the code means. The rest are for GCC's code generator.
MEANINGFUL_FLAG = re.compile(r"-(D|U|I|std=|isystem|include|fopenmp)")


@dataclass
class Unit:
    """What the compiler is given at once: one source, or a file that includes several."""

    file: Path
    flags: list[str]
    sources: list[Path]


def units_by_source(root: Path) -> dict[Path, Unit]:
    """From the CPU build where it has the source, else from the CUDA build."""
    units: dict[Path, Unit] = {}
    for flavor in ("cpu", "cuda"):
        database = root / "build" / flavor / "compile_commands.json"
        for entry in json.loads(database.read_text()) if database.exists() else []:
            words = shlex.split(entry["command"])
            if "nvcc" in words[0]:
                continue  # The emulator's build compiles the same kernels as C++.
            flags = [
                word
                for before, word in itertools.pairwise(words)
                if MEANINGFUL_FLAG.match(word) or before in ("-isystem", "-include")
            ]
            file = Path(entry["file"]).resolve()
            sources = [file]
            if file.parent.name == "Unity":
                folders = [Path(flag[2:]) for flag in flags if flag.startswith("-I")]
                sources = [
                    next(path.resolve() for folder in folders if (path := folder / name).exists())
                    for name in INCLUDE.findall(file.read_text())
                ]
            for source in sources:
                units.setdefault(source, Unit(file, flags, sources))
    return units


@cache
def toolchain_flags() -> list[str]:
    """The system headers of GCC, which clang does not find by itself in a conda environment."""
    report = subprocess.run(
        [os.environ["CXX"], "-E", "-Wp,-v", "-xc++", os.devnull],
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    folders = [
        Path(line.strip()).resolve() for line in report.splitlines() if line.startswith(" /")
    ]
    # GCC's intrinsics do not parse in clang, so clang's own copies go before them.
    builtin = [folder for folder in folders if (folder / "immintrin.h").exists()]
    return [
        "-xc++",
        "-nostdlibinc",
        "-w",
        *(f"-isystem{folder}" for folder in folders if "c++" in folder.parts),
        *(f"-idirafter{f}" for f in folders if "c++" not in f.parts and f not in builtin),
        *(f"-idirafter{folder}" for folder in builtin),
    ]


def project_includes(root: Path, sources: list[Path]) -> list[Path]:
    found, pending = set(sources), list(sources)
    while pending:
        for name in INCLUDE.findall(pending.pop().read_text()):
            for header in (root / name, root / "build/cpu/proto" / name):
                if header.is_file() and header not in found:
                    found.add(header)
                    pending.append(header)
    return sorted(found)


def fingerprint(root: Path, unit: Unit) -> str:
    text = " ".join(unit.flags).replace(os.environ["CONDA_PREFIX"], "").replace(str(root), "")
    digest = hashlib.sha256(text.encode())
    settings = [root / ".clang-tidy", Path(__file__)]
    lists = ("build.txt", "cpu.txt", "cpu-development.txt")
    versions = [root / "deploy/environments" / name for name in lists]
    for path in settings + versions + project_includes(root, unit.sources):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def check_unit(root: Path, unit: Unit) -> bool:
    passed = Path(os.environ["BOXSERVE_CACHE_DIR"]) / "tidy" / fingerprint(root, unit)
    if passed.exists():
        return True
    headers = f"--header-filter=^{re.escape(str(root))}/+(core|kernels|server|tests|clients)/"
    result = subprocess.run(
        ["clang-tidy", "--quiet", headers, str(unit.file), "--", *toolchain_flags(), *unit.flags],
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    passed.parent.mkdir(parents=True, exist_ok=True)
    passed.touch()
    return True


def check(root: Path, names: list[str]) -> bool:
    if not names:
        return True
    print("==> clang-tidy", flush=True)
    units = units_by_source(root)
    unbuilt = [name for name in names if root / name not in units]
    if unbuilt:
        print(f"No configured build compiles these, so they go unchecked: {', '.join(unbuilt)}")
    wanted = {units[root / name].file: units[root / name] for name in names if name not in unbuilt}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: check_unit(root, unit), wanted.values()))
    return all(results) and not (unbuilt and os.environ.get("CI"))
