import math

import numpy as np

from tests.load import cameras
from tests.support.pictures import picture
from tests.support.server import Server
from tests.support.tiny import tiny_yolo


def test_eight_cameras_share_a_server_that_cannot_keep_up(tmp_path):
    frames = [np.roll(picture(0, 320, 240), 4 * n, axis=1) for n in range(80)]
    # The queue has no room for them all, so they have to take turns.
    with Server(tiny_yolo(tmp_path / "slow.torchscript", slowness=12), "--max-queue", 4) as server:
        most = cameras.capacity(server.client(), frames, 4)
        rate = max(5, math.ceil(2 * cameras.OVERLOAD * most / cameras.CAMERAS))
        refused = server.metric("boxserve_requests_total", code="RESOURCE_EXHAUSTED")

        tallies = cameras.run(
            server, frames, rate, lambda so_far, _: sum(len(t.delays) for t in so_far) >= 160
        )

        assert server.metric("boxserve_requests_total", code="RESOURCE_EXHAUSTED") == refused
    assert all(10 <= len(tally.delays) <= 30 for tally in tallies), tallies
    assert all(tally.skipped > 0 for tally in tallies), tallies
