"""A store on a Valkey or Redis server."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from .._errors import ArgumentError
from .._extras import require_extra
from .store import Store, checked_seconds

PREFIX = "sinkwell:"

_Result = TypeVar("_Result")


class RedisStore(Store):
    """Keeps prefixes on a Valkey or Redis server, which evicts them by its own policy.

    It connects when it is first used, so the server need not be up yet.

    Args:
        url: One of redis-py's, such as redis://:password@host:6379/0. rediss:// is TLS, and unix://
            a socket. valkey:// and valkeys:// mean the same as redis:// and rediss://.
        timeout: The seconds of silence after which a call to the server fails.
    """

    def __init__(self, url: str, *, timeout: float = 5.0) -> None:
        require_extra("RedisStore", "redis", ["redis"])
        timeout = checked_seconds("RedisStore: timeout", timeout)
        opened = _open(url, timeout) if isinstance(url, str) else None
        if opened is None:
            # No part of it is shown, since any might be a piece of a password.
            raise ArgumentError(
                "RedisStore: the URL must be like redis://host:6379/0, "
                "rediss://user:password@host or unix:///path, with redis-py's options after a ?. "
                "In a password, write @ as %40, / as %2F, ? as %3F and # as %23."
            )
        self._client, self._address, self._secrets = opened

    def __repr__(self) -> str:
        return f"RedisStore({self._address!r})"

    def has(self, keys: Sequence[str]) -> list[bool]:
        return self._ask_each("EXISTS", keys)

    def touch(self, keys: Sequence[str]) -> list[bool]:
        return self._ask_each("TOUCH", keys)

    def get(self, key: str) -> bytes | None:
        entry: bytes | None = self._discreetly(lambda: self._client.get(PREFIX + key))
        return entry

    def put(self, key: str, entry: bytes) -> None:
        self._discreetly(lambda: self._client.set(PREFIX + key, entry))

    def _ask_each(self, command: str, keys: Sequence[str]) -> list[bool]:
        """In one round trip."""
        pipeline = self._client.pipeline(transaction=False)
        for key in keys:
            pipeline.execute_command(command, PREFIX + key)
        return [bool(count) for count in self._discreetly(pipeline.execute)]

    def _discreetly(self, call: Callable[[], _Result]) -> _Result:
        """A server that does not know a command repeats its arguments, a password among them."""
        try:
            return call()
        except Exception as error:
            text = f"{type(error).__name__}: {error}".partition(", with args beginning")[0]
        for secret in self._secrets:
            text = text.replace(secret, "***")
        raise OSError(text)


def _open(url: str, timeout: float) -> tuple[Any, str, list[str]] | None:
    """A client, the URL without user and options, and its passwords. None for a bad URL."""
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    try:
        url = re.sub("^valkey(?=s?://)", "redis", url.strip())
        parts = urlsplit(url)
        if "@" in parts.query or parts.fragment or ("@" in parts.path and parts.scheme != "unix"):
            return None
        client = redis.Redis.from_url(
            url,
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
            socket_read_size=1 << 20,
            # Once, for a connection from before the server was restarted.
            retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
        )
        pool = client.connection_pool
        pool.connection_class(
            **pool.connection_kwargs
        )  # refuses unknown options, and does not connect
    except (ValueError, TypeError, redis.RedisError):
        return None
    given = [value for name, value in parse_qsl(parts.query) if "password" in name]
    given += [parts.password, unquote(parts.password)] if parts.password else []
    return client, f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}", given
