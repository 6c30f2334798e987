"""Builds the zip that unpacks into ComfyUI's custom_nodes folder."""

import argparse
import zipfile
from pathlib import Path

NODES = Path(__file__).resolve().parent
ROOT = NODES.parents[1]
FOLDER = "ComfyUI-boxserve"


def contents() -> dict[str, Path]:
    """Files by their name in the zip. A settings.ini, which may hold a token, is not among them."""
    own = [*NODES.glob("*.py"), *NODES.glob("example_workflows/*.json")]
    client = (ROOT / "clients/python/src/boxserve").glob("*.py")
    return {
        **{path.relative_to(NODES).as_posix(): path for path in own if path.name != "build_zip.py"},
        **{f"boxserve/{path.name}": path for path in client if path.name != "_grpc.py"},
        "settings.example.ini": NODES / "settings.example.ini",
        "pyproject.toml": NODES / "pyproject.toml",
        "README.md": ROOT / "docs/comfyui.md",
        "LICENSE": ROOT / "LICENSE",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zip", nargs="?", type=Path, default=ROOT / "dist" / f"{FOLDER}.zip")
    target = parser.parse_args().zip
    target.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(target, "w") as archive:
        for name, path in sorted(contents().items()):
            # With no date of the file's own, the same sources give the same zip.
            entry = zipfile.ZipInfo(f"{FOLDER}/{name}")
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    print(target)


if __name__ == "__main__":
    main()
