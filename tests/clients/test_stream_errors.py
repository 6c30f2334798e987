"""A stream ends when no frame can succeed, and only then."""

import itertools

import pytest

import boxserve
from boxserve import _stream_errors
from tests.clients.scripted import Refusal, Scripted
from tests.clients.test_streams import outcomes
from tests.support.models import picture

IMAGE = picture(0, 64, 64)


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        ({"model": "bbox/thigns"}, "NOT_FOUND", "thigns"),
        ({"model": "broken"}, "FAILED_PRECONDITION", "broken"),
        ({"labels": ["persn"]}, "INVALID_ARGUMENT", "persn"),
        ({"with_masks": True}, "INVALID_ARGUMENT", "with_masks"),
        ({"min_score": "high"}, "INVALID_ARGUMENT", "min_score"),
    ],
)
def test_an_error_that_every_frame_would_get_is_raised(
    server, connect, protocol, options, code, cause
):
    results = connect(getattr(server, protocol)).stream(itertools.repeat(IMAGE), **options)
    assert next(results).code == code
    with pytest.raises(boxserve.Error, match=cause) as raised:
        next(results)
    assert raised.value.code == code


def test_bad_frames_do_not_end_a_stream_even_at_its_start(server, connect, protocol):
    frames = [b"not an image"] * 6 + [IMAGE]
    *errors, found = connect(getattr(server, protocol)).stream(frames)
    assert (outcomes(errors), found.model) == (["INVALID_ARGUMENT"] * 6, "bbox/things")


def refusing_all_but(accepted, code):
    def script(image):
        if image != accepted:
            raise Refusal(code)

    return script


@pytest.mark.parametrize("code", ["UNAVAILABLE", "INTERNAL", "RESOURCE_EXHAUSTED"])
def test_a_servers_trouble_does_not_end_a_stream(connect, protocol, code):
    with Scripted(protocol, refusing_all_but(None, code)) as fake:
        assert outcomes(connect(fake.address, retries=0).stream([b"a"] * 4)) == [code] * 4
        assert len(fake.seen) == 4


@pytest.mark.parametrize("code", ["NOT_FOUND", "UNAUTHENTICATED"])
def test_a_stream_that_has_worked_waits_for_a_while(connect, protocol, monkeypatch, code):
    frames = [b"good", b"a", b"a", b"a", b"good"]
    with Scripted(protocol, refusing_all_but(b"good", code)) as fake:
        client = connect(fake.address)
        assert outcomes(client.stream(frames)) == ["good", code, code, code, "good"]

        monkeypatch.setattr(_stream_errors, "_PATIENCE", 0)
        with pytest.raises(boxserve.Error, match=code):
            list(client.stream(frames))
