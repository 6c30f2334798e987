"""The wheel boxserve-server: the CPU flavour's program, its libraries and their licences.

The program is installed as PREFIX/bin/boxserve and the libraries in PREFIX/lib/boxserve, so no
Python runs when it starts.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from copy_libraries import libraries_of, needed_by
from licences import write_licences
from wheel.wheelfile import WheelFile

ROOT = Path(__file__).resolve().parents[2]
MOST_BYTES = 250_000_000
GLIBC = re.compile(r"(ld-linux-x86-64|lib(c|m|dl|rt|pthread))\.so\.\d")
# The second is their place before the wheel is installed, which is where auditwheel looks.
RPATH = "$ORIGIN/../lib/boxserve:$ORIGIN/../data/lib/boxserve"

# These are symbolic links, which a wheel cannot hold. Copies would not do: a second OpenMP runtime
# starts a second pool of threads. OpenCV's BLAS becomes the part of MKL that LibTorch loads.
REDIRECTED = {
    "libgomp.so.1": "libomp.so",
    "libcblas.so.3": "libmkl_intel_lp64.so.2",
    "liblapack.so.3": "libmkl_intel_lp64.so.2",
}
# Only MKL's libmkl_rt opens these, and the redirection leaves it out.
UNUSED = ("libiomp5.so", "libmkl_intel_thread.so.2", "libmkl_sequential.so.2")
# 23 MB, tuned for Intel's processors without AVX2. On those, MKL then takes its general code.
BEFORE_AVX2 = ("libmkl_mc3.so.2", "libmkl_vml_mc3.so.2")

METADATA = """\
Metadata-Version: 2.4
Name: boxserve-server
Version: {version}
Summary: A gRPC and HTTP server for TorchScript and ONNX face and object detectors
License: Apache-2.0; the bundled libraries have their own terms
{licence_files}Description-Content-Type: text/markdown

The `boxserve` program for the CPU, with the libraries that it loads. `boxserve[server]` installs
it together with the Python client.

The libraries keep their own licences, which `licenses/README.txt` in this package's `.dist-info`
folder lists. Intel's oneMKL is not open source: its licence allows use and redistribution, but no
modification or reverse engineering.
"""
WHEEL = "Wheel-Version: 1.0\nGenerator: boxserve\nRoot-Is-Purelib: false\nTag: {tag}\n"


def _binutil(environment: Path, name: str) -> Path:
    return environment / "bin" / f"x86_64-conda-linux-gnu-{name}"


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _copy_relocated(source: Path, target: Path, environment: Path, patchelf: Path) -> None:
    if source.name.startswith("libmkl_"):
        target.symlink_to(source)  # Its licence forbids any change, so it is packed as it is.
        return
    subprocess.run([_binutil(environment, "strip"), source, "-o", target], check=True)
    # conda writes its own path into some libraries, and OpenSSL would read its settings there.
    built_in = os.fsencode(environment)
    if built_in in (content := target.read_bytes()):
        target.write_bytes(content.replace(built_in, b"/dev/null".ljust(len(built_in), b"/")))
    flags = [
        word
        for name in needed_by(target, environment)
        if name in REDIRECTED
        for word in ("--replace-needed", name, REDIRECTED[name])
    ]
    if flags:
        subprocess.run([patchelf, *flags, target], check=True)


def platform_tag(binaries: list[Path], environment: Path) -> str:
    """From the newest glibc that any of them asks for. Exits if one needs more than glibc."""
    names = {binary.name for binary in binaries}
    versions = []
    for binary in binaries:
        for name in needed_by(binary, environment):
            if name not in names and not GLIBC.fullmatch(name):
                sys.exit(f"package: {binary.name} needs {name}, which the wheel would lack.")
        objdump = _binutil(environment, "objdump")
        headers = subprocess.check_output([objdump, "--private-headers", binary], text=True)
        versions += re.findall(r" GLIBC_2\.(\d+)", headers)
    return f"manylinux_2_{max(map(int, versions))}_x86_64"


def build(
    program: Path, environment: Path, patchelf: Path, version: str, output: Path, *, compress: bool
) -> Path:
    libraries = {
        name: file
        for name, file in libraries_of(program, environment).items()
        if name not in (*REDIRECTED, *UNUSED, *BEFORE_AVX2)
    }
    stem = f"boxserve_server-{version}"
    with tempfile.TemporaryDirectory() as scratch:
        data, info = Path(scratch, f"{stem}.data"), Path(scratch, f"{stem}.dist-info")
        write_licences(set(libraries.values()), environment, info / "licenses")

        script = data / "scripts" / "boxserve"
        sources = {data / "data/lib/boxserve" / name: file for name, file in libraries.items()}
        sources[script] = program
        for target, source in sources.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            _copy_relocated(source, target, environment, patchelf)
        # RPATH, unlike RUNPATH, wins over an LD_LIBRARY_PATH that leads to another LibTorch.
        subprocess.run([patchelf, "--force-rpath", "--set-rpath", RPATH, script], check=True)
        script.chmod(0o755)

        # The server's messages point to these pages.
        shutil.copytree(ROOT / "docs", data / "data/share/doc/boxserve/docs")

        tag = f"py3-none-{platform_tag(list(sources), environment)}"
        texts = _files_in(info / "licenses")
        fields = "".join(f"License-File: {text.relative_to(info / 'licenses')}\n" for text in texts)
        (info / "METADATA").write_text(METADATA.format(version=version, licence_files=fields))
        (info / "WHEEL").write_text(WHEEL.format(tag=tag))

        packed = Path(scratch, f"{stem}-{tag}.whl")
        compression = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
        with WheelFile(packed, "w", compression=compression) as wheel:
            for file in _files_in(data) + _files_in(info):
                wheel.write(str(file), str(file.relative_to(scratch)))
        if compress and (size := packed.stat().st_size) > MOST_BYTES:
            sys.exit(f"package: the server's wheel has {size} bytes; the limit is {MOST_BYTES}.")
        return Path(shutil.move(packed, output / packed.name))
