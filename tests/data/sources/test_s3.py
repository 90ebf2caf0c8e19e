import gzip
import socket

import pytest

from nightschool.config.stages.data import DataSettings
from nightschool.core import s3
from nightschool.core.errors import InputError, UnreachableError
from nightschool.data.ingest.summary import IngestSummary
from nightschool.data.sources.catalogue import catalogue
from nightschool.pins.inputs import fingerprint


def put(bucket, key, answer=1):
    content = f"question,answer\n{key}?,{answer}\n".encode()
    bucket.put_object(Key=key, Body=gzip.compress(content) if key.endswith(".gz") else content)


def data(path):
    return DataSettings.model_validate({"sources": [path]})


def test_a_listing_is_followed_through_its_pages(bucket, read_sources, tmp_path, monkeypatch):
    monkeypatch.setattr(s3, "KEYS_PER_PAGE", 2)
    keys = [f"raw/part {number}+é.csv.gz" for number in range(5)]
    for key in keys:
        put(bucket, key)
    result = read_sources(tmp_path, f"s3://{bucket.name}/raw")
    assert [problem.question for problem in result.problems] == [f"{key}?" for key in keys]
    assert result.outcomes[0].file == f"s3://{bucket.name}/{keys[0]}"


def test_prefixes_and_globs_mean_what_they_do_on_a_disk(bucket, tmp_path):
    for key in ("raw/a.csv", "raw/sub/b.csv", "raw/.old/c.csv", "raw/_SUCCESS", "raw2/d.csv"):
        put(bucket, key)
    bucket.put_object(Key="raw/folder/", Body=b"")
    expected = {"": "abd", "raw": "ab", "raw/": "ab", "raw/a.csv": "a", "*/*.csv": "ad"}
    for path, names in {**expected, "raw/**/*.csv": "ab"}.items():
        origins = catalogue(tmp_path, data(f"s3://{bucket.name}/{path}").sources)
        assert "".join(origin.source for origin in origins) == names, path


def test_only_a_changed_or_new_object_changes_the_fingerprint(bucket, tmp_path):
    def after_putting(key, answer):
        put(bucket, key, answer)
        return fingerprint(tmp_path, data(f"s3://{bucket.name}/raw"), str)

    first = after_putting("raw/a.csv", 1)
    assert after_putting("raw/a.csv", 1) == after_putting("other/b.csv", 1) == first
    changed = after_putting("raw/a.csv", 2)
    assert changed.keys() == first.keys()
    assert changed != first
    assert len(after_putting("raw/b.csv", 1)) == 2


def test_an_object_that_changes_after_the_listing_is_not_read(bucket, tmp_path):
    put(bucket, "a.csv", 1)
    settings = data(f"s3://{bucket.name}")
    [origin] = catalogue(tmp_path, settings.sources)
    put(bucket, "a.csv", 2)
    with pytest.raises(InputError, match="changed after it was listed"):
        list(IngestSummary(settings).read(origin))


def test_a_wrong_address_is_explained(bucket, tmp_path):
    for path, message in {
        f"s3://{bucket.name}/none": "holds no file",
        "s3://no-such-bucket/raw": "Correct the bucket's name",
        "s3://": "names no valid bucket",
    }.items():
        with pytest.raises(InputError, match=message):
            fingerprint(tmp_path, data(path), str)


def test_a_store_that_is_down_is_explained(tmp_path, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://{}:{}".format(*deaf.getsockname()))
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        with pytest.raises(UnreachableError, match=r"cannot be reached.*AWS_ENDPOINT_URL"):
            fingerprint(tmp_path, data("s3://problems/raw"), str)
