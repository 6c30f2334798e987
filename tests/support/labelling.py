"""Writes label files with `boxserve detect`."""

from tests.support.server import run_boxserve


def write_labels(server, photos, out, kind, model, *flags):
    target = ["--server", server.grpc, "--model", model]
    return run_boxserve("detect", photos, *target, "--format", kind, "--out", out, *flags)
