"""Builds what a release consists of, all with the version in CMakeLists.txt."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".env" / "deploy" / "bin"
CHART = ROOT / "deploy" / "helm" / "boxserve"
CLIENT = ROOT / "clients" / "python"

_VERSIONS = (
    ("CMakeLists.txt", r"^project\(boxserve VERSION (\S+)"),
    ("clients/python/pyproject.toml", r'^version = "(.+)"'),
    ("clients/python/pyproject.toml", r'"boxserve-server==(.+?)"'),
    ("clients/python/src/boxserve/__init__.py", r'^__version__ = "(.+)"'),
    ("clients/comfyui/pyproject.toml", r'^version = "(.+)"'),
    ("deploy/helm/boxserve/Chart.yaml", r"^version: (.+)"),
    ("deploy/helm/boxserve/Chart.yaml", r"^appVersion: (.+)"),
)


def version(root: Path = ROOT) -> str:
    """The one version. Exits if any file that must repeat it differs."""
    found = []
    for name, pattern in _VERSIONS:
        match = re.search(pattern, (root / name).read_text(), re.MULTILINE)
        found.append(match[1] if match else "no version")
        if found[-1] != found[0]:
            sys.exit(f"package: {name} has {found[-1]}, but CMakeLists.txt has {found[0]}.")
    return found[0]


def _run(*command: str | Path, **variables: str) -> None:
    if subprocess.run(command, env=os.environ | variables, stdout=sys.stderr).returncode != 0:
        sys.exit(f"package: {Path(command[0]).name} failed; its output is above.")


def build_client_wheel(output: Path) -> Path:
    # From a copy, since setuptools leaves a build folder whose stale files reach later wheels.
    with tempfile.TemporaryDirectory() as scratch:
        leftovers = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
        source = shutil.copytree(CLIENT, Path(scratch, "client"), ignore=leftovers)
        shutil.copy(ROOT / "LICENSE", source)
        _run("uv", "build", "--quiet", "--wheel", "--no-create-gitignore", "-o", output, source)
    return output / f"boxserve-{version()}-py3-none-any.whl"


def build_server_wheel(output: Path, compress: bool) -> Path:
    import server_wheel  # It needs the environment's packages, which checking the version does not.

    if not os.environ.get("BOXSERVE_SKIP_BUILD"):
        _run(ROOT / "run", "build", BOXSERVE_FLAVOR="cpu")
    program, environment = ROOT / "build/cpu/bin/boxserve", Path(os.environ["CONDA_PREFIX"])
    return server_wheel.build(
        program, environment, TOOLS / "patchelf", version(), output, compress=compress
    )


def build_comfyui(output: Path) -> Path:
    archive = output / f"ComfyUI-boxserve-{version()}.zip"
    _run(sys.executable, ROOT / "clients" / "comfyui" / "build_zip.py", archive)
    return archive


def build_chart(output: Path) -> Path:
    _run(TOOLS / "helm", "package", CHART, "--destination", output)
    return output / f"boxserve-{version()}.tgz"


def _jobs() -> int:
    """A LibTorch file takes over a gigabyte to compile, so memory limits the jobs too."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(1, min(len(os.sched_getaffinity(0)), memory // 2**31))


def build_conda(output: Path) -> Path:
    """Also makes `output`/conda a channel to install from."""
    flavor, channel = os.environ["BOXSERVE_FLAVOR"], output / "conda"
    _run(
        TOOLS / "rattler-build",
        "build",
        f"--recipe={ROOT / 'deploy' / 'conda'}",
        f"--output-dir={channel}",
        "--channel=conda-forge",
        BOXSERVE_FLAVOR=flavor,
        BOXSERVE_VERSION=version(),
        CONDA_OVERRIDE_CUDA="12.9",
        CPU_COUNT=os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(_jobs())),
        # Without the checkout's environment, whose libraries must not stand in for missing ones.
        PATH=os.pathsep.join([str(TOOLS), os.defpath]),
    )
    package = channel / "linux-64" / f"boxserve-{version()}-{flavor}_0.conda"
    package.chmod(0o644)  # rattler-build leaves it readable by its owner alone.
    return package


BUILDERS: dict[str, Callable[[Path, argparse.Namespace], list[Path]]] = {
    "wheel": lambda to, flags: [build_client_wheel(to), build_server_wheel(to, flags.compress)],
    "comfyui": lambda to, _: [build_comfyui(to)],
    "chart": lambda to, _: [build_chart(to)],
    "conda": lambda to, _: [build_conda(to)],
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run package", description=__doc__)
    parser.add_argument(
        "kinds",
        nargs="*",
        choices=BUILDERS,
        metavar="KIND",
        help=f"{', '.join(BUILDERS)}; all of them if none is named",
    )
    parser.add_argument("--to", type=Path, default=ROOT / "dist", metavar="DIR")
    parser.add_argument(
        "--uncompressed",
        action="store_false",
        dest="compress",
        help="leave the server's wheel uncompressed, which is quicker for a trial",
    )
    arguments = parser.parse_args()

    release = version()
    output = arguments.to.resolve()
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"package: cannot write to {output}: {error.strerror}.")
    for kind in arguments.kinds or BUILDERS:
        print(f"==> Packaging {kind} {release}", file=sys.stderr, flush=True)
        print(*BUILDERS[kind](output, arguments), sep="\n", flush=True)


if __name__ == "__main__":
    main()
