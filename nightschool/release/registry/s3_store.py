"""A store under a prefix of an S3 bucket."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

from nightschool.core.s3 import bucket_and_key, listing, s3_client
from nightschool.release.registry.store import Stored

_CURES = {
    "NoSuchBucket": "Make the bucket, or correct release.store.",
    "NotImplemented": "Releases need a store with conditional writes (If-Match).",
}
_LOST_THE_RACE = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")

THROTTLE_SECONDS = 1.1
"""The pause after a 429. R2 and Google Cloud Storage take one write a second to the same key."""
THROTTLE_ATTEMPTS = 5


class S3Store:
    def __init__(self, address: str) -> None:
        self.address = address
        self._bucket, prefix = bucket_and_key(address)
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")

    def read(self, key: str) -> bytes | None:
        return self._versioned(key)[0]

    @contextmanager
    def open(self, key: str) -> Iterator[IO[bytes]]:
        with self._client() as client:
            try:
                response = client.get_object(**self._at(key))
            except client.exceptions.NoSuchKey:
                raise FileNotFoundError(key) from None
            with closing(response["Body"]) as body:
                yield body

    def write(self, key: str, content: IO[bytes]) -> None:
        with self._client() as client:
            client.upload_fileobj(content, **self._at(key))

    def swap(self, key: str, old: bytes | None, new: bytes) -> bool:
        present, etag = self._versioned(key)
        # boto3 repeats a write whose answer was lost, and the repeat then fails its condition.
        return present == old and (self.write_if(key, etag, new) or self.read(key) == new)

    def write_if(self, key: str, etag: str | None, content: bytes) -> bool:
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        with self._client() as client:
            try:
                client.put_object(Body=content, **self._at(key), **condition)
            except client.exceptions.ClientError as error:
                if error.response["Error"].get("Code") in _LOST_THE_RACE:
                    return False
                raise
        return True

    def files(self, prefix: str = "") -> dict[str, Stored]:
        with self._client() as client:
            return {
                entry["Key"].removeprefix(self._prefix): Stored(
                    entry["Size"], entry["LastModified"]
                )
                for entry in listing(client, self._bucket, self._prefix + prefix)
            }

    def delete(self, keys: Iterable[str]) -> None:
        with self._client() as client:
            for key in keys:
                client.delete_object(**self._at(key))

    def _versioned(self, key: str) -> tuple[bytes | None, str | None]:
        with self._client() as client:
            try:
                response = client.get_object(**self._at(key))
            except client.exceptions.NoSuchKey:
                return None, None
            return response["Body"].read(), response["ETag"]

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    @contextmanager
    def _client(self) -> Iterator[Any]:
        with s3_client(self.address, _CURES) as client:
            client.meta.events.register_first("needs-retry.s3", _pause_if_throttled)
            yield client


def _pause_if_throttled(response: Any, attempts: int, **_: object) -> float | None:
    """How long boto3 should wait before it repeats a request. None leaves that to its own rules."""
    throttled = response is not None and response[0].status_code == 429
    return THROTTLE_SECONDS if throttled and attempts < THROTTLE_ATTEMPTS else None
