"""Runs every formatter and linter over the tracked files, or over those named."""

import argparse
import subprocess
import sys
from pathlib import Path

import tidy

ROOT = Path(__file__).resolve().parents[2]
CPP_SUFFIXES = (".cc", ".h", ".cu", ".cuh")
# What a release froze cannot be edited, whatever a later linter wants.
FROZEN = "tests/releases/v"
TYPED_PYTHON = ("clients/python/src", "clients/comfyui", "deploy/scripts")


def project_files() -> list[str]:
    listed = subprocess.check_output(
        ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT, text=True
    )
    names = (name for name in listed.split("\0") if not name.startswith(FROZEN))
    return [name for name in names if (ROOT / name).is_file()]


def check(command: list[str], files: list[str]) -> bool:
    if not files:
        return True
    print(f"==> {' '.join(command[:2])}", flush=True)
    return subprocess.run(command + files, cwd=ROOT, check=False).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run lint", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--fix", action="store_true", help="reformat files in place")
    parser.add_argument("--quick", action="store_true", help="leave out clang-tidy and mypy")
    arguments = parser.parse_args()

    named = [path.resolve() for path in arguments.files]
    files = [
        name
        for name in project_files()
        if not named or any((ROOT / name).is_relative_to(path) for path in named)
    ]
    cpp = [name for name in files if name.endswith(CPP_SUFFIXES)]
    python = [name for name in files if name.endswith((".py", ".pyi"))]
    shell = [name for name in files if name.endswith(".sh") or Path(name).name == "run"]
    protos = ["proto"] if any(name.startswith("proto/") for name in files) else []

    fix = arguments.fix
    passed = [
        check(["clang-format", *(["-i"] if fix else ["--dry-run", "--Werror"])], cpp),
        check(["ruff", "check", "--force-exclude", *(["--fix"] if fix else [])], python),
        check(["ruff", "format", "--force-exclude", *([] if fix else ["--check"])], python),
        check(["shellcheck", "--external-sources"], shell),
        check(["buf", "lint"], protos),
    ]
    if not arguments.quick:
        typed = [top for top in TYPED_PYTHON if any(name.startswith(top) for name in python)]
        passed.append(check(["mypy"], typed))
        passed.append(tidy.check(ROOT, [name for name in cpp if name.endswith((".cc", ".cu"))]))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
