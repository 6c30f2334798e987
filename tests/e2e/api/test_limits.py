import io
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc import StatusCode
from PIL import Image

from boxserve.v1 import detection_pb2 as api
from tests.e2e.api.messages import MIB, grey
from tests.support import wire
from tests.support.pictures import picture
from tests.support.server import Server, wait_until

QUEUE = 16


@pytest.fixture(scope="module")
def strict(slow_and_tiny):
    flags = ("--max-request-bytes", "1MiB", "--max-upload-bytes", "8MiB", "--max-queue", QUEUE)
    with Server(slow_and_tiny, "--threads", 2, *flags, "--default-model", "tiny") as server:
        yield server


@pytest.fixture
def strict_stub(strict):
    wait_until(lambda: strict.metric("boxserve_requests_in_flight") == 0, "earlier work to end")
    return wire.stub(strict.grpc)


def test_the_default_limits_take_64_mib_on_both_transports(server, stub):
    assert stub.Detect(grey(64 * MIB)).image_height == 64 * 1024
    reply = wire.http_detect(server.http, bytes(64 * MIB), width=8192, height=8192, format="gray")
    assert reply.json["imageWidth"] == 8192


def test_a_100_megapixel_photo_is_served(stub):
    photo = io.BytesIO()
    # A whole multiple, so that shrinking gives the small picture back.
    small = picture(1, 320, 256)
    Image.fromarray(small).resize((11_200, 8_960), Image.Resampling.NEAREST).save(
        photo, "JPEG", quality=95, subsampling=0
    )
    request = api.DetectRequest(encoded_image=photo.getvalue())
    reply = stub.Detect(request)

    assert (reply.image_width, reply.image_height) == (11_200, 8_960)
    best = stub.Detect(api.DetectRequest(encoded_image=wire.encode(small))).detections[0].box
    boxes = np.array([(d.box.x1, d.box.y1, d.box.x2, d.box.y2) for d in reply.detections]) / 35
    assert np.abs(boxes - (best.x1, best.y1, best.x2, best.y2)).max(axis=1).min() < 1


def test_a_file_that_claims_to_be_huge_is_refused_before_any_allocation(tiny):
    # Pages that are never touched are not resident, so this watches the address space.
    def growth(server, side):
        request = api.DetectRequest(encoded_image=wire.png_claiming(side, side))
        before = server.memory("VmPeak")
        code = wire.stub(server.grpc).Detect.future(request).code()
        return code, server.memory("VmPeak") - before

    with Server(tiny, "--max-pixels", "400MP") as server:
        code, grown = growth(server, 21_000)
        assert code == StatusCode.RESOURCE_EXHAUSTED and grown < 400 * MIB
        # Within the limit, the pixels are allocated before the file is found to be cut short.
        code, grown = growth(server, 20_000)
        assert code == StatusCode.INVALID_ARGUMENT and grown > 400 * MIB


def test_a_request_over_the_size_limit_is_refused_by_name(strict, strict_stub):
    fits, too_large = grey(MIB), grey(MIB + 1024)
    with pytest.raises(grpc.RpcError) as caught:
        strict_stub.Detect(too_large)
    assert caught.value.code() == StatusCode.RESOURCE_EXHAUSTED
    assert "--max-request-bytes" in caught.value.details()

    refused, served = strict_stub.DetectStream(wire.frames([too_large, fits]))
    assert "--max-request-bytes" in refused.status.message and served.response.image_width == 1024

    for body in (bytes(MIB + 1), bytes(50 * MIB), iter([bytes(MIB)] * 20)):
        reply = wire.http_detect(strict.http, body)
        assert reply.status == 413 and "--max-request-bytes" in reply.json["message"]


def test_a_burst_of_large_uploads_is_read_a_few_at_a_time_and_none_is_lost(tiny):
    flags = ("--max-request-bytes", "4MiB", "--max-upload-bytes", "16MiB")
    with Server(tiny, *flags, "--max-bytes-in-flight", "16MiB") as server:
        stub, request = wire.stub(server.grpc), grey(4 * MIB)
        stub.Detect(request)
        peak = server.memory("VmHWM")
        calls = [stub.Detect.future(request) for _ in range(100)]

        for call in calls:
            assert call.code() == StatusCode.OK or "--max-bytes-in-flight" in call.details()
        assert server.memory("VmHWM") < peak + 200 * MIB


def test_a_message_far_over_the_limit_is_not_buffered_and_its_connection_goes_on(tiny, png):
    with Server(tiny, "--max-request-bytes", "1MiB", "--max-upload-bytes", "4MiB") as server:
        stub, peak = wire.stub(server.grpc), server.memory("VmHWM")
        for size in (4 * MIB, 200 * MIB):
            call = stub.Detect.future(grey(size))
            assert call.code() == StatusCode.RESOURCE_EXHAUSTED
            assert "--max-request-bytes" in call.details()
        assert server.memory("VmHWM") < peak + 64 * MIB
        assert stub.Detect(api.DetectRequest(encoded_image=png)).detections


def test_overload_is_refused_with_a_hint_while_accepted_work_is_done(strict_stub, png):
    request = api.DetectRequest(model="slow", encoded_image=wire.encode(picture(), "JPEG"))
    calls = [strict_stub.Detect.future(request) for _ in range(4 * QUEUE)]

    served = [call.result() for call in calls if call.code() == StatusCode.OK]
    refused = [call for call in calls if call.code() != StatusCode.OK]
    assert len(served) >= QUEUE and all(reply.detections for reply in served) and refused
    for call in refused:
        assert call.code() == StatusCode.RESOURCE_EXHAUSTED and "--max-queue" in call.details()
        assert int(dict(call.trailing_metadata())["grpc-retry-pushback-ms"]) > 0


def test_overload_over_http_is_429_with_retry_after(strict, strict_stub):
    jpeg = wire.encode(picture(), "JPEG")
    with ThreadPoolExecutor(4 * QUEUE) as pool:
        replies = list(
            pool.map(lambda _: wire.http_detect(strict.http, jpeg, model="slow"), range(4 * QUEUE))
        )
    assert {reply.status for reply in replies} == {200, 429}
    refused = next(reply for reply in replies if reply.status == 429)
    assert int(refused.headers["Retry-After"]) * 1000 >= refused.json["retryAfterMs"] > 0


def test_a_slow_model_does_not_starve_a_quick_one_and_cancelled_work_is_shed(
    strict, strict_stub, png
):
    def shed():
        return strict.metric("boxserve_requests_total", model="slow", code="CANCELLED")

    before = shed()
    slow = api.DetectRequest(model="slow", encoded_image=png)
    backlog = [strict_stub.Detect.future(slow) for _ in range(QUEUE)]
    wait_until(lambda: any(call.done() for call in backlog), "the slow model to be at work")

    assert strict_stub.Detect(api.DetectRequest(model="tiny", encoded_image=png)).detections
    # In order of arrival, the whole backlog would have gone first.
    assert sum(call.cancel() for call in backlog) > 2
    wait_until(lambda: strict.metric("boxserve_requests_in_flight") == 0, "the backlog to go")
    wait_until(lambda: shed() > before, "the cancellations to be counted")


def test_the_work_of_an_http_client_that_hangs_up_is_shed(strict, strict_stub, png):
    connections = [wire.connect(strict.http) for _ in range(QUEUE)]
    for connection in connections:
        connection.request("POST", "/v1/detect?model=slow", png)
    for connection in connections:
        connection.close()
    labels = {"model": "slow", "code": "CANCELLED", "protocol": "http"}
    wait_until(lambda: strict.metric("boxserve_requests_total", **labels), "requests to be shed")


def test_a_request_whose_deadline_passes_in_the_queue_is_not_run(strict, strict_stub, png):
    def count(*codes):
        labels = {"model": "slow", "protocol": "grpc"}
        return sum(strict.metric("boxserve_requests_total", code=code, **labels) for code in codes)

    slow = api.DetectRequest(model="slow", encoded_image=png)
    took = strict_stub.Detect(slow).execution.times.total_ms / 1000
    # The client's cancellation at the deadline may reach the queue first.
    shed = count("DEADLINE_EXCEEDED", "CANCELLED")

    def is_shed():
        calls = [strict_stub.Detect.future(slow, timeout=2 * took) for _ in range(QUEUE)]
        codes = [call.code() for call in calls]
        wait_until(lambda: strict.metric("boxserve_requests_in_flight") == 0, "the queue to empty")
        return (
            StatusCode.DEADLINE_EXCEEDED in codes and count("DEADLINE_EXCEEDED", "CANCELLED") > shed
        )

    wait_until(is_shed, "an expired request to be shed")
