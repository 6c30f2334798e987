from tests.load.soak import soak


def test_a_short_soak_answers_every_request_once_with_level_memory(tmp_path):
    report = soak(tmp_path, requests=4000, rounds=4, largest_side=1024)

    assert report.problems == []
    assert report.events["reloads"] >= 4 and report.events["evictions"] >= 8
    assert report.codes["OK"] >= 3600
    assert report.codes["CANCELLED"] and report.codes["INVALID_ARGUMENT"]
