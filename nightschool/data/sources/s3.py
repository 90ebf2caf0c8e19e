"""Objects in S3, or in a store like it. boto3 is imported only when a source needs it."""

import re
import shutil
from collections.abc import Sequence
from contextlib import closing
from fnmatch import fnmatchcase
from typing import IO

from nightschool.config.stages.data import S3, Source
from nightschool.core.s3 import bucket_and_key, listing, s3_client
from nightschool.data.sources.origin import Origin, is_clutter, is_glob

_CURES = {
    "NoSuchBucket": "Correct the bucket's name in data.sources.",
    "NoSuchKey": "It was deleted after it was listed. Run again.",
    "PreconditionFailed": "It changed after it was listed. Run again.",
}


def find(source: Source) -> list[Origin]:
    """List the object with exactly this key, or those under the prefix or matching the glob."""
    bucket, key = bucket_and_key(source.path)
    with s3_client(source.path, _CURES) as client:
        entries = listing(client, bucket, re.split(r"[*?\[]", key)[0])
        etags = {entry["Key"]: entry["ETag"].strip('"') for entry in entries}
    if key in etags:
        return [Origin(source.path, source, named=True, etag=etags[key])]
    pattern = [part for part in key.split("/") if part]
    return [
        Origin(f"{S3}{bucket}/{found}", source, named=False, etag=etag)
        for found, etag in etags.items()
        if _matches([part for part in found.split("/") if part], pattern)
    ]


def download(origin: Origin, target: IO[bytes]) -> None:
    """Download an object, and fail if it has changed since it was listed."""
    bucket, key = bucket_and_key(origin.address)
    with s3_client(origin.address, _CURES) as client:
        response = client.get_object(Bucket=bucket, Key=key, IfMatch=f'"{origin.etag}"')
        with closing(response["Body"]) as body:
            shutil.copyfileobj(body, target)


def _matches(key: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a key matches a glob, both split at their slashes.

    As on a disk, `*` stays within a folder and `**` does not, a matching folder brings its files,
    and no wildcard matches what `is_clutter` rejects.
    """
    if not pattern:
        return not any(map(is_clutter, key))
    if not key or (is_glob(pattern[0]) and is_clutter(key[0])):
        return False
    if pattern[0] == "**":
        return _matches(key, pattern[1:]) or _matches(key[1:], pattern)
    return (key[0] == pattern[0] or fnmatchcase(key[0], pattern[0])) and _matches(
        key[1:], pattern[1:]
    )
