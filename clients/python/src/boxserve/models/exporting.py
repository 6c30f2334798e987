"""Exports one model of any kind, unless its export is up to date."""

import contextlib
import dataclasses
import json
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from boxserve.models import archive, sniff
from boxserve.models.architectures import DETR_TYPES
from boxserve.models.errors import INSTALL_ADVICE, ExportError, first_line, say
from boxserve.models.settings import restrain_libraries

SUFFIX = ".torchscript"
_DOWNLOAD_FILE = "download.json"


@dataclass(frozen=True)
class Download:
    """Where on Hugging Face a checkpoint came from. Its export records this."""

    repository: str
    revision: str


@dataclass(frozen=True)
class Options:
    # Unpickle without restriction, which lets the file run any code.
    trust: bool = False
    # The longer side for YOLO, the shorter for the others. None keeps the model's own.
    size: int | None = None
    # For a torchvision state dict, one of STARTING_POINTS. None goes by what the file shows.
    trained_from: str | None = None


@contextlib.contextmanager
def _blaming(source: object) -> Iterator[None]:
    """A damaged checkpoint can raise anything, from anywhere in three libraries."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except ExportError as error:
        raise ExportError(f"{source}: {error}.") from error
    except OSError as error:
        raise ExportError(f"{source}: {error}") from error
    except ModuleNotFoundError as error:
        raise ExportError(f"{source}: {error}. {INSTALL_ADVICE}.") from error
    except Exception as error:
        raise ExportError(f"{source}: it cannot be exported: {first_line(error)}") from error


def _refresh(
    target: Path,
    origin: str,
    convert: Callable[[], archive.Export],
    download: Download | None = None,
) -> None:
    record = {_DOWNLOAD_FILE: json.dumps(dataclasses.asdict(download))} if download else {}
    if download:
        origin = archive.fingerprint([], origin, record)
    if archive.is_current(target, origin):
        say(f"{target} is up to date")
        return
    say(f"Exporting {target}")
    restrain_libraries()
    export = convert()
    export.extra_files.update(record)
    difference = archive.write(export, target, origin)
    megabytes = target.stat().st_size / 1e6
    say(f"Wrote {target}: {megabytes:.1f} MB, within {difference:.0e} of the original")


def _lines(path: Path | None) -> list[str] | None:
    if path is None:
        return None
    return [line.strip() for line in path.read_text("utf-8-sig").strip().splitlines()]


def export_ultralytics(
    checkpoint: Path, target: Path, options: Options, download: Download | None = None
) -> None:
    def convert() -> archive.Export:
        from boxserve.models import yolo

        return yolo.convert(checkpoint, trust=options.trust, size=options.size)

    with _blaming(checkpoint):
        sniff.refuse_unless_ultralytics(checkpoint)
        _refresh(target, archive.fingerprint([checkpoint], options.size), convert, download)


def export_detr(
    folder: Path, target: Path, options: Options, download: Download | None = None
) -> None:
    def convert() -> archive.Export:
        from boxserve.models import detr

        return detr.convert(folder, size=options.size)

    with _blaming(folder):
        kind = json.loads((folder / "config.json").read_bytes()).get("model_type")
        if kind not in DETR_TYPES:
            known = ", ".join(DETR_TYPES)
            raise ExportError(f"its model_type is '{kind}', but only these are exported: {known}")
        files = sorted([*folder.glob("*.json"), *folder.glob("*.safetensors")])
        _refresh(target, archive.fingerprint(files, options.size), convert, download)


def export_torchvision(
    name: str,
    target: Path,
    options: Options,
    weights: Path | None = None,
    labels: Path | None = None,
) -> None:
    def convert() -> archive.Export:
        from boxserve.models import torchvision_models

        return torchvision_models.convert(
            name,
            weights=weights,
            labels=_lines(labels),
            trust=options.trust,
            size=options.size,
            trained_from=options.trained_from,
        )

    with _blaming(weights or name):
        if weights:
            sniff.refuse_unless_pytorch(weights)
        files = [path for path in (weights, labels) if path]
        start = [options.trained_from] if weights else []
        _refresh(target, archive.fingerprint(files, name, options.size, *start), convert)


def export_program(source: Path, target: Path, options: Options, labels: Path | None) -> None:
    def convert() -> archive.Export:
        from boxserve.models import program

        return program.convert(source, labels=_lines(labels), trust=options.trust)

    with _blaming(source):
        if options.size:
            raise ExportError("a .pt2 keeps the size that it was exported with; drop --size")
        _refresh(target, archive.fingerprint([source, labels] if labels else [source]), convert)
