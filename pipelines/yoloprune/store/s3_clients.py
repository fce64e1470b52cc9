"""boto3 clients: one for this process's own settings, and one for each `Access` in recent use."""

import functools
import os
import threading
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import boto3
import botocore.session
from botocore import exceptions as aws
from botocore.config import Config
from botocore.utils import parse_timestamp

from yoloprune.store.location import Access
from yoloprune.store.s3_patience import Patience

THREADS = 32
REQUEST_ATTEMPTS = 5
READ_SECONDS = 60
KEPT_CLIENTS = 64

_connecting = threading.Lock()
# It outlives the clients, so that a forked data loader knows that the server has answered.
_patience = Patience()


def client(access: Access | None = None) -> Any:
    if access:
        with _connecting:
            return _foreign(access)
    # Made again if the AWS variables change, as they may in a notebook.
    variables = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    with _connecting:
        return _own(variables)


@functools.lru_cache(maxsize=1)
def _own(variables: tuple[tuple[str, str], ...]) -> Any:
    limited = "AWS_MAX_ATTEMPTS" in dict(variables)
    retries = {"mode": "standard"} | ({} if limited else {"total_max_attempts": REQUEST_ATTEMPTS})
    made = _connect(_session(), Config(connect_timeout=10, read_timeout=READ_SECONDS, retries=retries))
    if not limited:
        made.meta.events.register_last("needs-retry.s3", _patience)
    return made


@functools.lru_cache(maxsize=KEPT_CLIENTS)
def _foreign(access: Access) -> Any:
    # A service gives up early and comes back later, so that a slow bucket does not keep its threads.
    config = Config(
        connect_timeout=5,
        read_timeout=15,
        retries={"mode": "standard", "total_max_attempts": 2},
        ignore_configured_endpoint_urls=True,
    )
    return _connect(
        _shared_session(),
        config,
        endpoint_url=access.endpoint or None,
        region_name=access.region,
        # With None, boto3 would look for this process's credentials.
        aws_access_key_id=access.access_key_id or "",
        aws_secret_access_key=access.secret_access_key or "",
        aws_session_token=access.session_token or None,
    )


def _session() -> Any:
    core = botocore.session.get_session()
    core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_timestamp)
    return boto3.Session(botocore_session=core)


# A session holds S3's service model, which is most of what a client weighs.
_shared_session = functools.cache(_session)


def _timestamp(text: Any) -> datetime:
    """botocore's own parser takes about half the time of a listing, and a tenth of that of a small download."""
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(AttributeError, TypeError, ValueError):
            return parse(text)
    return parse_timestamp(text)


def _connect(session: Any, config: Any, **settings: str | None) -> Any:
    config = config.merge(Config(max_pool_connections=THREADS))
    try:
        made = session.client("s3", config=config, **settings)
    except ValueError:  # Its text quotes the URL, which may hold a password.
        raise aws.InvalidConfigError(error_msg="a malformed endpoint or number") from None
    if urlsplit(made.meta.endpoint_url).netloc.endswith((".amazonaws.com", ".amazonaws.com.cn")):
        return made
    # Many compatible stores reject the checksums that boto3 adds by default.
    plain = Config(request_checksum_calculation="when_required", response_checksum_validation="when_required")
    return session.client("s3", config=config.merge(plain), **settings)


def _forget_clients() -> None:
    """A forked child must share neither its parent's sockets nor a lock that one of its threads held."""
    global _connecting
    _connecting = threading.Lock()
    _own.cache_clear()
    _foreign.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_clients)
