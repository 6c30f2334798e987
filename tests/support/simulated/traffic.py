"""Puts requests before a simulated server so that they are all there at once."""

from tests.support.server import wait_until
from tests.support.simulated.zoo import images_for

GIB = 1 << 30
# A GPU's second lane then takes eight images, however slowly they arrive.
FULL_BATCHES = ("--max-batch", 8, "--max-batch-wait", "60s")


def steps(execution):
    return [(step.kind, step.subject) for step in execution.fallbacks]


def send_at_once(server, pool, model, count):
    """Returns futures, once the server has accepted every request."""
    client, images = server.client(retries=0), images_for(model)
    total = server.metric("boxserve_requests_in_flight") + count
    futures = [
        pool.submit(client.detect, images[index % len(images)], model=model, timeout=600)
        for index in range(count)
    ]
    wait_until(lambda: server.metric("boxserve_requests_in_flight") == total, "every request")
    return futures


def leave_room_for(server, image_count):
    """Another program takes all of a 4 GiB GPU but the working memory of so many images."""
    gpu = server.gpus[0]
    gpu.taken_bytes = gpu.peak_bytes = 0
    server.client().detect(images_for("yolo")[0])
    working = gpu.peak_bytes - gpu.allocated_bytes
    gpu.taken_bytes = 4 * GIB - gpu.allocated_bytes - int(image_count * working)
