"""A client for S3 or a store like it, with its failures put into words."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from nightschool.core.errors import InputError, UnreachableError

KEYS_PER_PAGE = 1000

_CREDENTIALS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
_PERMISSIONS = {
    "ListObjectsV2": "s3:ListBucket",
    # Without the second, S3 answers a request for a missing key with a denial.
    **dict.fromkeys(("GetObject", "HeadObject"), "s3:GetObject and s3:ListBucket"),
    **dict.fromkeys(
        ("CreateMultipartUpload", "UploadPart", "CompleteMultipartUpload"), "s3:PutObject"
    ),
}
"""The permissions that an operation needs, where they are not named after it."""


class DeniedError(InputError):
    """The store does not allow an operation with these credentials."""


def bucket_and_key(address: str) -> tuple[str, str]:
    bucket, _, key = address.partition("://")[2].partition("/")
    return bucket, key


def listing(client: Any, bucket: str, prefix: str) -> Iterator[dict[str, Any]]:
    """The objects under a prefix, without those that only mark a folder."""
    pages = client.get_paginator("list_objects_v2").paginate(
        Bucket=bucket, Prefix=prefix, PaginationConfig={"PageSize": KEYS_PER_PAGE}
    )
    for page in pages:
        yield from (entry for entry in page.get("Contents", ()) if not entry["Key"].endswith("/"))


@contextmanager
def s3_client(address: str, cures: Mapping[str, str]) -> Iterator[Any]:
    """A boto3 client whose failures become our errors. `cures` has advice by the store's codes."""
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
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        if code in ("AccessDenied", "403"):  # The answer to a HEAD request has only a status.
            operation = error.operation_name
            needed = _PERMISSIONS.get(operation, f"s3:{operation}")
            raise DeniedError(
                f"{address} denied {operation}. Allow {needed} there, or use other credentials."
            ) from None
        fault = f"{address} cannot be used: the store answered {code}."
        if code not in cures and (status in (408, 429) or status >= 500):
            raise UnreachableError(f"{fault} Try again later.") from None
        raise InputError(f"{fault} {cures.get(code, _CREDENTIALS)}") from None
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        raise InputError(f"{address} needs credentials. {_CREDENTIALS}") from None
    except exceptions.ParamValidationError:
        raise InputError(f"{address} names no valid bucket. Write s3://bucket/prefix.") from None
    except (exceptions.ProfileNotFound, ValueError) as error:
        raise InputError(f"{address} cannot be used: {error}. Check the AWS_ variables.") from None
    except exceptions.BotoCoreError as error:
        raise UnreachableError(
            f"{address} cannot be reached: {error}. Check the network, and AWS_ENDPOINT_URL "
            "if the store is not Amazon's."
        ) from None
