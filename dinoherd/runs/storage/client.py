"""Reads and writes the objects under one URI. Errors never quote a response, which may contain credentials."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

from dinoherd.errors import BadInput, require_extra
from dinoherd.runs.storage.uri import StorageUri

if TYPE_CHECKING:
    from obstore import GetOptions, PutMode, UpdateVersion
    from obstore.store import ClientConfig, GCSStore, RetryConfig, S3Store

MAX_OBJECT_BYTES = 2 << 30
_CLIENT_OPTIONS: ClientConfig = {
    "allow_http": True,  # applies only to an endpoint that the user has set
    "read_timeout": timedelta(seconds=60),
    "timeout": timedelta(hours=1),
}
_RETRY_CONFIG: RetryConfig = {"max_retries": 2, "retry_timeout": timedelta(seconds=10)}
_MAX_CONCURRENT_PARTS = 2  # on a slow uplink, more would each exceed the read timeout
# botocore renews temporary credentials 15 minutes before they expire, so a copy must not be cached for longer.
_CREDENTIALS_LIFETIME = timedelta(minutes=10)
_CREDENTIALS_HINTS = {
    "s3": "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, to credentials with access to the bucket",
    "gs": "set GOOGLE_APPLICATION_CREDENTIALS to credentials with access to the bucket",
}
_ERROR_CODE_PATTERN = re.compile(r"<Code>(\w+)</Code>")
_HTTP_STATUS_PATTERN = re.compile(r"status code: (\d{3})")


class StorageError(BadInput):
    """A request to object storage failed."""


class StoredObject(NamedTuple):
    data: bytes
    version: UpdateVersion
    modified_time: datetime


class StorageClient:
    """Object names are relative to `uri`. The empty name is the object at `uri` itself."""

    def __init__(self, uri: StorageUri, store: S3Store | GCSStore) -> None:
        self.uri = uri
        self._store = store

    def at(self, uri: StorageUri) -> StorageClient:
        """Returns a client for another `uri` in the same bucket."""
        return StorageClient(uri, self._store)

    def list_objects(self) -> Iterator[str]:
        """Yields the names at any depth, one page of results at a time."""
        with _translate_errors(self.uri):
            for page in self._store.list(self.uri.key or None):
                yield from (self._to_name(entry["path"]) for entry in page)

    def list_children(self) -> tuple[list[str], list[str]]:
        """Returns the names of the objects, and of the prefixes, that are directly under `uri`."""
        with _translate_errors(self.uri):
            listing = self._store.list_with_delimiter(self.uri.key or None)
        object_names = [self._to_name(entry["path"]) for entry in listing["objects"]]
        return object_names, [self._to_name(prefix) for prefix in listing["common_prefixes"]]

    def read_object(self, name: str, tail_bytes: int | None = None) -> StoredObject | None:
        """Returns None if the object does not exist. With `tail_bytes`, its data is only that much of its end."""
        uri = self.uri.join(name)
        options: GetOptions = {}
        with _translate_errors(self.uri):
            try:
                if tail_bytes and self._store.head(uri.key)["size"] > tail_bytes:  # an empty object has no valid range
                    options["range"] = {"suffix": tail_bytes}
                response = self._store.get(uri.key, options=options)
            except FileNotFoundError:
                return None
            metadata = response.meta
            if metadata["size"] > MAX_OBJECT_BYTES:
                raise StorageError(f"{uri} is larger than 2 GiB: pass a run or a policy file")
            # S3 compares the ETag, and GCS the generation. obstore accepts no None for either.
            version: UpdateVersion = {"e_tag": metadata["e_tag"] or "", "version": metadata["version"] or ""}
            return StoredObject(bytes(response.bytes()), version, metadata["last_modified"])

    def write_object(self, name: str, data: bytes) -> None:
        with _translate_errors(self.uri):
            self._store.put(self.uri.join(name).key, data, max_concurrency=_MAX_CONCURRENT_PARTS)

    def replace_object(self, name: str, data: bytes, expected: StoredObject | None) -> bool:
        """Compare-and-swap: returns False, and writes nothing, if the object is no longer `expected`."""
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        mode: PutMode = expected.version if expected else "create"
        with _translate_errors(self.uri):
            try:
                self._store.put(self.uri.join(name).key, data, mode=mode)
            except AlreadyExistsError, PreconditionError:
                return False
        return True

    def delete_objects(self, names: list[str]) -> None:
        with _translate_errors(self.uri):
            self._store.delete([self.uri.join(name).key for name in names])

    def _to_name(self, key: str) -> str:
        return key.removeprefix(self.uri.key).strip("/")


def connect_storage(uri: StorageUri) -> StorageClient:
    """Takes the endpoint, the region and the credentials from the provider's standard variables and files."""
    with require_extra("storage"):
        from obstore.store import GCSStore

        with _translate_errors(uri):
            if uri.scheme == "s3":
                return StorageClient(uri, _create_s3_store(uri))
            return StorageClient(uri, GCSStore(uri.bucket, client_options=_CLIENT_OPTIONS, retry_config=_RETRY_CONFIG))


def _create_s3_store(uri: StorageUri) -> S3Store:
    """obstore reads only environment variables, so boto3 resolves the profiles in ~/.aws for it."""
    import boto3
    from obstore.auth.boto3 import Boto3CredentialProvider
    from obstore.store import S3Store

    session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)
    if session.get_credentials() is None:
        raise StorageError(f"found no credentials for {uri}: {_CREDENTIALS_HINTS['s3']}")
    try:
        endpoint = session.client("s3").meta.endpoint_url
    except ValueError:
        raise StorageError(f"the endpoint for {uri} is invalid: set AWS_ENDPOINT_URL to https://HOST[:PORT]") from None
    return S3Store(
        uri.bucket,
        endpoint=endpoint,
        client_options=_CLIENT_OPTIONS,
        retry_config=_RETRY_CONFIG,
        credential_provider=Boto3CredentialProvider(session, ttl=_CREDENTIALS_LIFETIME),
    )


@contextmanager
def _translate_errors(uri: StorageUri) -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError
    from obstore.exceptions import BaseError

    try:
        yield
    except (BotoCoreError, ClientError) as error:
        hint = _CREDENTIALS_HINTS[uri.scheme]
        raise StorageError(f"cannot load the credentials for {uri} ({type(error).__name__}): {hint}") from None
    except (BaseError, OSError) as error:
        raise StorageError(f"cannot access {uri} {_describe_error(str(error), uri)}") from None


def _describe_error(message: str, uri: StorageUri) -> str:
    """Returns the cause in parentheses, and the fix."""
    code_match = _ERROR_CODE_PATTERN.search(message)
    status_match = _HTTP_STATUS_PATTERN.search(message)
    status = status_match[1] if status_match else ""
    cause = code_match[1] if code_match else f"HTTP status {status}"
    if "configured region" in message or cause == "AuthorizationHeaderMalformed":
        return "(the bucket is in another region): set AWS_REGION to the bucket's region"
    if status in ("401", "403") or "Token" in cause:
        return f"({cause}): {_CREDENTIALS_HINTS[uri.scheme]}"
    if status == "404":
        return f"({cause}): create the bucket {uri.bucket}, or correct its name"
    if status:
        return f"({cause}): check the state of the storage service"
    if uri.scheme == "gs":
        return "(no response, or no credentials): check the network and GOOGLE_APPLICATION_CREDENTIALS"
    return "(no response): check the network, AWS_REGION and AWS_ENDPOINT_URL"
