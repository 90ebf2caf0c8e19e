import os
from pathlib import Path

import pytest

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError
from nightschool.engines.ray.model_transfer import KEPT_ON_A_NODE, share, share_model
from nightschool.models.checkpoint import Checkpoint


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "ours/inner").mkdir(parents=True)
    for name in ("config.json", "model.gguf", "inner/rows"):
        (tmp_path / "ours" / name).write_text(name)
    return tmp_path / "ours"


@pytest.fixture
def through_s3(bucket, tmp_path):
    """Sharing never contacts the address."""
    cluster = {"store": f"s3://{bucket.name}/models/", "cache": str(tmp_path / "node")}
    return RuntimeSettings.model_validate({"ray_address": "127.0.0.1:1", "cluster": cluster})


def contents(folder):
    return {str(f.relative_to(folder)): f.read_text() for f in folder.rglob("*") if f.is_file()}


@pytest.mark.parametrize("change", [Path.unlink, lambda file: os.utime(file, (0, 0))])
def test_a_node_with_no_copy_or_another_copy_is_told_the_cures(change, folder):
    shared = share(folder, RuntimeSettings())
    assert shared.fetch() == folder
    change(folder / "inner/rows")
    with pytest.raises(InputError, match=r"does not see.*rows.*Mount.*runtime\.cluster\.store"):
        shared.fetch()


def test_a_folder_travels_through_the_store_as_it_is_now(folder, through_s3):
    first = share(folder, through_s3)
    assert first.fetch() != folder
    assert contents(first.fetch()) == contents(folder)
    (folder / "inner/rows").write_text("newer rows")
    assert contents(share(folder, through_s3).fetch()) == contents(folder)


def test_a_model_is_sent_once_and_fetched_once(folder, through_s3, bucket):
    model = Checkpoint(str(folder), None, "hash")
    share_model(model, through_s3)
    (folder / "config.json").write_text("not sent")
    shared = share_model(model, through_s3)
    fetched = shared.fetch()
    assert contents(Path(fetched.location)) == {"config.json": "config.json"}
    assert fetched.content == "hash"
    shared.folder.withdraw()
    assert not list(bucket.objects.all())
    assert shared.fetch() == fetched


def test_a_download_that_fails_leaves_no_folder_to_be_taken_for_whole(folder, through_s3, bucket):
    shared = share(folder, through_s3)
    list(bucket.objects.all())[-1].delete()
    with pytest.raises(InputError, match="same AWS_ variables"):
        shared.fetch()
    assert contents(share(folder, through_s3).fetch()) == contents(folder)


def test_a_node_keeps_the_folders_that_it_used_last(folder, through_s3):
    def fetched(number):
        model = Checkpoint(str(folder), None, str(number))
        return Path(share_model(model, through_s3).fetch().location)

    folders = [fetched(number) for number in range(KEPT_ON_A_NODE)]
    for age, each in enumerate(folders):
        os.utime(each, (age, age))
    fetched(0)
    fetched("one more")
    assert [each for each in folders if not each.exists()] == [folders[1]]


def test_nothing_is_stored_for_a_hub_model_or_a_local_ray(folder, through_s3, bucket):
    on_hub = Checkpoint("owner/name", "commit", "hash")
    assert share_model(on_hub, through_s3).fetch() == on_hub
    assert share(folder, through_s3.model_copy(update={"ray_address": "local"})).fetch() == folder
    assert not list(bucket.objects.all())
