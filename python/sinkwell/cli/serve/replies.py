"""Amends the replies of transformers' handlers: the cached tokens, and where the text ends."""

import json
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

from fastapi.responses import JSONResponse

from ..shared.terminal import one_line
from .job import Job, RequestError


class UpToStop:
    """Passes on a text that comes in pieces, up to its first stop string and without that."""

    def __init__(self, stops: list[str]) -> None:
        self._stops = stops
        self._held = ""
        self.has_stopped = False

    def take(self, piece: str, *, is_last: bool) -> str:
        if self.has_stopped:
            return ""
        text = self._held + piece
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.has_stopped = True
            return text[: min(found)]
        # An ending that may yet become a stop string has to wait.
        doubtful = (
            start
            for start in range(0 if is_last else len(text))
            if any(stop.startswith(text[start:]) for stop in self._stops)
        )
        end = next(doubtful, len(text))
        self._held = text[end:]
        return text[:end]


def _amend(reply: dict[str, Any], job: Job, text: UpToStop) -> None:
    """A whole reply of any route, or one event of a stream."""
    whole = reply.get("response", reply)
    if usage := whole.get("usage"):
        details = "input_tokens_details" if "input_tokens" in usage else "prompt_tokens_details"
        usage.setdefault(details, {})["cached_tokens"] = job.cached_tokens
        # transformers calls every response completed, even one that its limit has cut off.
        if usage.get("output_tokens") == job.most_tokens:
            whole |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
            if whole is not reply:
                reply["type"] = "response.incomplete"
    for choice in reply.get("choices", ()):
        holder = choice.get("message", choice.get("delta", choice))
        key, reason = "text" if holder is choice else "content", choice.get("finish_reason")
        if (kept := text.take(holder.get(key) or "", is_last=bool(reason))) or holder.get(key):
            holder[key] = kept
        if reason == "length" and text.has_stopped:
            choice["finish_reason"] = "stop"
    if isinstance(reply.get("error"), str):
        reply |= _error_body(job.failure or RequestError(reply["error"], 500))


def amended_whole(body: bytes, job: Job) -> JSONResponse:
    reply = json.loads(body)
    _amend(reply, job, UpToStop(job.stops))
    return JSONResponse(reply)


async def amended_stream(events: AsyncIterable[str], job: Job) -> AsyncIterator[str]:
    text, event = UpToStop(job.stops), {}
    async for several in events:
        lines = []
        for line in filter(None, several.split("\n\n")):
            event = json.loads(line.removeprefix("data: "))
            _amend(event, job, text)
            lines.append(f"data: {json.dumps(event, ensure_ascii=False)}\n\n")
        yield "".join(lines)
    # Many clients take a stream of completions without this for one that has broken off.
    if "choices" in event:
        yield "data: [DONE]\n\n"


def _error_body(error: RequestError) -> dict[str, Any]:
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    message = one_line(str(error))
    return {"error": {"message": message, "type": kind, "param": None, "code": error.code}}


def error_reply(error: RequestError) -> JSONResponse:
    return JSONResponse(_error_body(error), error.status)
