"""Settings and fixtures for every Python test."""

import os

import pytest

# Servers and clients under test read their settings from the environment, so a developer's own
# must not reach them. These configure the tests and the build instead.
KEPT = ("BOXSERVE_TEST_", "BOXSERVE_CACHE_DIR", "BOXSERVE_FLAVOR", "BOXSERVE_SKIP_BUILD")
for name in list(os.environ):
    if name.startswith("BOXSERVE_") and not name.startswith(KEPT):
        del os.environ[name]

# gRPC's fork handlers log and stall when a test starts a program while a channel is open.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

# PyTorch's idle threads would spin for 200 ms, on cores that the server and other tests need.
os.environ.setdefault("KMP_BLOCKTIME", "1")

pytest.register_assert_rewrite("tests.support")
