"""Objects in S3, or in a store like it. boto3 is imported only when a source needs it."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from fnmatch import fnmatchcase
from typing import IO, Any

from nightschool.config.data import S3, Source
from nightschool.errors import InputError
from nightschool.sources.origin import Origin, is_clutter, is_glob

KEYS_PER_PAGE = 1000

_CREDENTIALS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
_CURES = {
    "NoSuchBucket": "Correct the bucket's name in data.sources.",
    "NoSuchKey": "It was deleted after it was listed. Run again.",
    "PreconditionFailed": "It changed after it was listed. Run again.",
}


def find(source: Source) -> list[Origin]:
    """The object with this very key, or else those under the prefix or matching the glob."""
    bucket, key = _split(source.path)
    with _client(source.path) as client:
        etags = dict(_list(client, bucket, re.split(r"[*?\[]", key)[0]))
    if key in etags:
        return [Origin(source.path, source, named=True, etag=etags[key])]
    pattern = [part for part in key.split("/") if part]
    return [
        Origin(f"{S3}{bucket}/{found}", source, named=False, etag=etag)
        for found, etag in etags.items()
        if _matches([part for part in found.split("/") if part], pattern)
    ]


def download(origin: Origin, target: IO[bytes]) -> None:
    """Fetch the very version that was listed."""
    bucket, key = _split(origin.address)
    with _client(origin.address) as client:
        response = client.get_object(Bucket=bucket, Key=key, IfMatch=f'"{origin.etag}"')
        with closing(response["Body"]) as body:
            shutil.copyfileobj(body, target)


def _split(address: str) -> tuple[str, str]:
    bucket, _, key = address.removeprefix(S3).partition("/")
    return bucket, key


def _list(client: Any, bucket: str, prefix: str) -> Iterator[tuple[str, str]]:
    pages = client.get_paginator("list_objects_v2").paginate(
        Bucket=bucket, Prefix=prefix, PaginationConfig={"PageSize": KEYS_PER_PAGE}
    )
    for page in pages:
        for entry in page.get("Contents", ()):
            if not entry["Key"].endswith("/"):
                yield entry["Key"], entry["ETag"].strip('"')


def _matches(key: Sequence[str], pattern: Sequence[str]) -> bool:
    """As on a disk: `*` stays within a folder, `**` does not, and a folder brings its files."""
    if not pattern:
        return not any(map(is_clutter, key))
    if not key or (is_glob(pattern[0]) and is_clutter(key[0])):
        return False
    if pattern[0] == "**":
        return _matches(key, pattern[1:]) or _matches(key[1:], pattern)
    return (key[0] == pattern[0] or fnmatchcase(key[0], pattern[0])) and _matches(
        key[1:], pattern[1:]
    )


@contextmanager
def _client(address: str) -> Iterator[Any]:
    import boto3
    from botocore import exceptions
    from botocore.config import Config

    config = Config(
        connect_timeout=10,
        retries={"mode": "standard"},
        # Several S3-compatible stores fail on the checksums that boto3 asks for by default.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        with closing(boto3.client("s3", config=config)) as client:
            yield client
    except exceptions.ClientError as error:
        code = error.response["Error"].get("Code")
        cure = _CURES.get(code, _CREDENTIALS)
        raise InputError(f"{address} cannot be read: the store answered {code}. {cure}") from None
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        raise InputError(f"{address} needs credentials. {_CREDENTIALS}") from None
    except exceptions.ParamValidationError:
        raise InputError(f"{address} names no valid bucket. Write s3://bucket/prefix.") from None
    except (exceptions.BotoCoreError, ValueError) as error:
        raise InputError(
            f"{address} cannot be reached: {error}. Check the network, and AWS_ENDPOINT_URL "
            "if the store is not Amazon's."
        ) from None
