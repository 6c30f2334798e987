"""Copies beside an installed server the libraries that it loads from a conda environment."""

import argparse
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

# Opened by name once the server runs, so no ELF header leads to them.
OPENED_LATER = (
    # MKL's threading, and its code for each kind of processor.
    r"libmkl_(core|def|mc3|avx.*|vml_.*|intel_lp64|intel_thread|gnu_thread|sequential)\.so\.\d+",
    r"libiomp5\.so",
    r"libcudnn_.*\.so\.\d+",
    r"libnvrtc(-builtins)?\.so\.[\d.]+",
    r"libnvJitLink\.so\.\d+",
    r"lib(caffe2_nvrtc|torch_cuda_linalg)\.so",
)


def needed_by(binary: Path, environment: Path) -> list[str]:
    # Not ldd, which reports only one of a file's names: libgomp and libomp are one file here.
    readelf = environment / "bin" / "x86_64-conda-linux-gnu-readelf"
    header = subprocess.check_output([readelf, "--dynamic", binary], text=True)
    return re.findall(r"\(NEEDED\).*\[(.+)\]", header)


def libraries_of(program: Path, environment: Path) -> dict[str, Path]:
    """Real files by the names they are loaded under. The rest is glibc's and the driver's."""
    available = {path.name: path.resolve() for path in (environment / "lib").glob("*.so*")}
    waiting = [name for name in available if re.fullmatch("|".join(OPENED_LATER), name)]
    waiting += needed_by(program, environment)
    found: dict[str, Path] = {}
    while waiting:
        name = waiting.pop()
        if name in available and name not in found:
            found[name] = available[name]
            waiting += needed_by(found[name], environment)
    return found


def copy_libraries(libraries: dict[str, Path], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for file in set(libraries.values()):
        try:
            os.link(file, folder / file.name)  # Gigabytes, in the CUDA flavour.
        except OSError:
            shutil.copy(file, folder)
    for name, file in libraries.items():
        if name != file.name:
            (folder / name).symlink_to(file.name)


def copy_licences(files: set[Path], environment: Path, folder: Path) -> None:
    """Lists the packages that the files came from, with such licence texts as conda still has."""
    names = {str(file.relative_to(environment)) for file in files}
    lines = []
    for record in sorted((environment / "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        if names.isdisjoint(package["files"]):
            continue
        lines.append(f"{package['name']}\t{package['version']}\t{package.get('license', '')}\n")
        for top in ("info", "share"):
            texts = Path(package["extracted_package_dir"], top, "licenses")
            if os.access(texts, os.R_OK):
                shutil.copytree(texts, folder / "licenses" / package["name"], dirs_exist_ok=True)
    (folder / "libraries.tsv").write_text("".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path)
    parser.add_argument("prefix", type=Path, help="where `cmake --install` put the server")
    arguments = parser.parse_args()
    environment, prefix = arguments.environment.resolve(), arguments.prefix

    libraries = libraries_of(prefix / "bin" / "boxserve", environment)
    copy_libraries(libraries, prefix / "lib")
    authorities = environment / "ssl" / "cacert.pem"
    shutil.copy(authorities, prefix / "share" / "boxserve")
    copy_licences({*libraries.values(), authorities}, environment, prefix / "share/doc/boxserve")


if __name__ == "__main__":
    main()
