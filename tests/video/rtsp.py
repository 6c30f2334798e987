"""A real RTSP server on loopback, and a camera that publishes to it."""

import contextlib
import itertools
import socket
import tempfile
import threading
import time
from pathlib import Path

import av
import numpy as np
import yaml

from tests.deploy.tools import daemon, free_ports, tool
from tests.video.files import tone

LOGIN = "viewer:s3cret"
_BITS, _CELL = 20, 16


@contextlib.contextmanager
def rtsp_server():
    """Gives the address of a path that anyone may publish to, and that LOGIN may read."""
    (port,) = free_ports(1)
    user, password = LOGIN.split(":")
    settings = {
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": user, "pass": password, "permissions": [{"action": "read"}]},
        ],
        "paths": {"camera": {}},
    }

    def listens():
        socket.create_connection(("127.0.0.1", port)).close()
        return True

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "mediamtx.yml").write_text(yaml.safe_dump(settings))
        with daemon([tool("mediamtx"), "mediamtx.yml"], listens, cwd=folder):
            yield f"rtsp://127.0.0.1:{port}/camera"


def with_login(address, login=LOGIN):
    return address.replace("://", f"://{login}@")


class Camera:
    """Publishes H.264 in real time. Each frame has its number in its top rows, as a bar code."""

    def __init__(self, address, frames, rate, sound=False):
        self.taken_at = {}  # By number, on the monotonic clock.
        self._arguments = (address, frames, rate, sound)
        self._stop, self._publishing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._publish, args=self._arguments)

    def __enter__(self):
        self._thread.start()
        assert self._publishing.wait(60), "the camera did not start"
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _publish(self, address, frames, rate, sound):
        with av.open(address, "w", "rtsp", container_options={"rtsp_transport": "tcp"}) as output:
            settings = {"preset": "ultrafast", "tune": "zerolatency", "g": str(max(rate // 2, 1))}
            video = output.add_stream("libx264", rate, settings)
            video.height, video.width = frames[0].shape[:2]
            audio = output.add_stream("pcm_mulaw", 8000, layout="mono") if sound else None
            started = time.monotonic()
            for number, frame in enumerate(itertools.cycle(frames)):
                self.taken_at[number] = started + number / rate
                if self._stop.wait(self.taken_at[number] - time.monotonic()):
                    return
                picture = av.VideoFrame.from_ndarray(_stamped(frame, number))
                picture.pts = number
                output.mux(video.encode(picture))
                if audio:
                    output.mux(audio.encode(tone(number * 8000 // rate, 8000 // rate, 8000)))
                self._publishing.set()


def _stamped(frame, number):
    stamped = frame.copy()
    bits = number >> np.arange(_BITS) & 1
    stamped[:_CELL, : _BITS * _CELL] = np.repeat(bits * 255, _CELL)[:, None]
    return stamped


def number_in(found):
    """The number that the camera gave the frame of this result."""
    sent = found._source
    pixels = np.frombuffer(sent.data, np.uint8).reshape(sent.height, sent.width, 3)
    bits = pixels[_CELL // 2, _CELL // 2 :: _CELL, 1][:_BITS] > 127
    return int(bits @ (1 << np.arange(_BITS)))
