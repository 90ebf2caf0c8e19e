import shutil

import pytest


@pytest.mark.acceptance
def test_a_second_machine_restores_what_a_night_pushed(finished, smoke, bucket, tmp_path):
    remote = ("dvc", "remote", "add", "--default", "shared", f"s3://{bucket.name}/dvc")
    finished(*remote)
    finished.night()
    metrics = finished.metrics()

    finished.root = shutil.copytree(smoke, tmp_path / "second machine")
    finished(*remote)
    assert finished.run()["ran"] == []
    assert finished.metrics() == metrics
