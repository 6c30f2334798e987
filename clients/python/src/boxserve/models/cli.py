"""The command line."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from boxserve.models import exporting
from boxserve.models.architectures import ARCHITECTURES, STARTING_POINTS
from boxserve.models.catalogue import CATALOGUE, pull
from boxserve.models.errors import ExportError, did_you_mean, say
from boxserve.models.evaluation import command as evaluation
from boxserve.models.exporting import SUFFIX, Options
from boxserve.models.folder import export_folder, serve_folder


def _size(text: str) -> int:
    if not text.isdecimal() or not 128 <= int(text) <= 8192:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number of pixels from 128 to 8192")
    return int(text)


def _name(text: str) -> str:
    if any(not part or part.startswith(".") for part in text.split("/")):
        raise argparse.ArgumentTypeError(f"'{text}' is not a name such as faces or shop/faces")
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="boxserve-models", description="Makes and evaluates the models that boxserve serves."
    )
    parser.set_defaults(trust=False, size=None, trained_from=None)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        # An abbreviation could swallow a flag that is meant for the server.
        return commands.add_parser(name, help=text, description=text, allow_abbrev=False)

    command("list", "show the catalogue, with licences")
    puller = command("pull", "download a model of the catalogue, and export it if need be")
    puller.add_argument("name", metavar="NAME")
    exporter = command("export", "convert a checkpoint, or a folder of them")
    exporter.add_argument(
        "source",
        metavar="CHECKPOINT",
        help="an Ultralytics .pt file, a folder of them, a torch.export .pt2, a DETR folder "
        "saved by transformers, or the name of a torchvision detector",
    )
    exporter.add_argument("--name", type=_name, help="serve it under this name")
    exporter.add_argument(
        "--weights", type=Path, metavar="FILE", help="torchvision: a state dict to load"
    )
    exporter.add_argument(
        "--trained-from",
        choices=STARTING_POINTS,
        help="with --weights: whether training began with COCO's weights or with weights=None",
    )
    exporter.add_argument(
        "--labels", type=Path, metavar="FILE", help="torchvision, .pt2: one line for each class id"
    )
    server = command(
        "serve", "serve a folder of checkpoints on the CPU; other flags go to `boxserve serve`"
    )
    server.add_argument("folder", type=Path, metavar="FOLDER")
    evaluation.add_arguments(command("eval", "measure a served model's mAP on a labelled dataset"))

    for each in (puller, exporter):
        each.add_argument("--to", type=Path, required=True, metavar="DIR", help="the model folder")
    for each in (puller, exporter, server):
        each.add_argument(
            "--size",
            type=_size,
            metavar="PIXELS",
            help="the input's longer side for YOLO and DETRs that stretch, else its shorter side",
        )
    for each in (exporter, server):
        each.add_argument(
            "--trust", action="store_true", help="let checkpoints run any code while they load"
        )
    return parser


def _list() -> None:
    rows = [("NAME", "FINDS", "FROM", "LICENCE")]
    rows += [(name, e.finds, e.repository, e.licence) for name, e in CATALOGUE.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _no_such_source(source: str) -> ExportError:
    if source in CATALOGUE:
        return ExportError(f"there is no file {source}. Use `boxserve-models pull {source}`.")
    hint = did_you_mean(source, ARCHITECTURES)
    return ExportError(f"{source} is not a file, a folder or a torchvision detector.{hint}")


def _export(arguments: argparse.Namespace, options: Options) -> int:
    source, weights, labels = Path(arguments.source), arguments.weights, arguments.labels

    def target(default_name: str) -> Path:
        return Path(arguments.to, f"{arguments.name or default_name}{SUFFIX}")

    if options.trained_from and not weights:
        raise ExportError("--trained-from goes with --weights.")
    if arguments.source in ARCHITECTURES:
        exporting.export_torchvision(source.name, target(source.name), options, weights, labels)
    elif not source.exists():
        raise _no_such_source(arguments.source)
    elif source.suffix.lower() == ".onnx":
        raise ExportError(f"{source} is ONNX, which needs no export. Copy it into {arguments.to}.")
    elif weights:
        raise ExportError("--weights goes with the name of a torchvision detector.")
    elif source.suffix == ".pt2":
        exporting.export_program(source, target(source.stem), options, labels)
    elif labels:
        raise ExportError(
            "--labels goes with a .pt2 or a torchvision detector; others have theirs."
        )
    elif not source.is_dir():
        exporting.export_ultralytics(source, target(source.stem), options)
    elif (source / "preprocessor_config.json").exists():
        exporting.export_detr(source, target(source.resolve().name), options)
    elif arguments.name:
        raise ExportError("--name goes with one model, not with a folder of checkpoints.")
    else:
        _, failures = export_folder(source, arguments.to, options)
        return 1 if failures else 0
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments, others = parser.parse_known_args(argv)
    if others and arguments.command != "serve":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    options = Options(
        trust=arguments.trust, size=arguments.size, trained_from=arguments.trained_from
    )
    try:
        if arguments.command == "list":
            _list()
        elif arguments.command == "pull":
            pull(arguments.name, arguments.to, options)
        elif arguments.command == "export":
            return _export(arguments, options)
        elif arguments.command == "eval":
            evaluation.evaluate(arguments)
        else:
            serve_folder(arguments.folder, options, others)
    except (ExportError, OSError) as error:
        say(f"boxserve-models: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
