"""The steps that time the server. They fail on an error or on wrong boxes, never on a time."""

import json

from tests.gpu.agreement import compare
from tests.gpu.rig import Rig
from tests.gpu.server import Server


def bench_figures(rig: Rig, server: Server, clients: int) -> dict:
    report = server.bench(rig.pack / "photos", clients, rig.scale.bench_seconds)
    latency = report["codes"]["OK"]["latencyMs"]
    return {
        "per_s": round(report["goodput"], 1),
        "p50_ms": round(latency["p50"], 1),
        "p99_ms": round(latency["p99"], 1),
        "batch": report["meanBatchSize"],
    }


def warm_up(rig: Rig, server: Server) -> None:
    """So that no shape or batch size is new to a GPU when it is timed."""
    if rig.has_real_gpu:
        bench_figures(rig, server, max(rig.scale.bench_clients))


def bench(rig: Rig) -> None:
    expected, rates = rig.expected("boxes"), {}
    for precision in rig.precisions():
        with (
            rig.case(f"{precision} boxes afterwards") as checked,
            rig.serve(rig.model("boxes"), "--precision", precision) as server,
        ):
            warm_up(rig, server)
            for clients in reversed(rig.scale.bench_clients):
                with rig.case(f"{precision}, {clients} clients") as figures:
                    figures.update(bench_figures(rig, server, clients))
                    rates[f"{precision} {clients}"] = figures["per_s"]
                    (rig.work / "rates.json").write_text(json.dumps(rates))
            answers = rig.detect_photos(server, "boxes", rounds=1)
            rig.require_placement(answers, precision)
            checked.update(matched=compare(expected, answers, precision)["matched"])


def pytorch(rig: Rig) -> None:
    from tests.gpu.peer import Peer

    rates_file = rig.work / "rates.json"
    our_rates = json.loads(rates_file.read_text()) if rates_file.exists() else {}
    photos = [photo.read_bytes() for photo in rig.photos]
    # A traced file of 32-bit weights lets cuDNN use TF32, whatever PyTorch's flags say.
    for precision in ("tf32", "fp16") if rig.has_real_gpu else ("fp32",):
        with (
            rig.case(f"{precision} boxes") as checked,
            Peer(rig.model("boxes"), rig.torch_device, half=precision == "fp16") as peer,
        ):
            answers = list(map(peer.detect, photos))
            for clients in reversed(rig.scale.bench_clients):
                with rig.case(f"{precision}, {clients} clients") as figures:
                    rate = peer.requests_per_second(photos, clients, rig.scale.bench_seconds)
                    figures["per_s"] = round(rate, 1)
                    if our_rate := our_rates.get(f"{precision} {clients}"):
                        figures["boxserve_over_pytorch"] = round(our_rate / rate, 2)
            # It rounds its boxes too in fp16, and resizes in its own way.
            checked.update(matched=compare(rig.expected("boxes"), answers, "bf16")["matched"])


def threads(rig: Rig) -> None:
    expected = rig.expected("boxes")
    for count in rig.scale.threads:
        flags = ("--device", "cpu", "--threads", count)
        with rig.case(str(count)) as figures, rig.serve(rig.model("boxes"), *flags) as server:
            compare(expected, rig.detect_photos(server, "boxes", rounds=1), "fp32")
            figures["one_client_p50_ms"] = bench_figures(rig, server, 1)["p50_ms"]
            figures["per_s"] = bench_figures(rig, server, 2 * count)["per_s"]
