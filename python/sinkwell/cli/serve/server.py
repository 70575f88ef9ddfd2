"""transformers' application, with only the routes that run on sinkwell, under uvicorn."""

import asyncio
import socket
from dataclasses import dataclass
from typing import Any

import fastapi
import uvicorn
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response, StreamingResponse
from transformers.cli.serving.chat_completion import ChatCompletionHandler
from transformers.cli.serving.completion import CompletionHandler
from transformers.cli.serving.response import ResponseHandler
from transformers.cli.serving.server import build_server

from ..._errors import shown
from . import fields
from .engine import OneModel
from .generator import Generator
from .job import Job, RequestError, current_job
from .replies import amended_stream, amended_whole, error_reply

# Any other is closed, such as those that load a model, and any that a later release adds.
ROUTES = {
    "/v1/chat/completions": "POST",
    "/v1/completions": "POST",
    "/v1/responses": "POST",
    "/v1/models": "GET",
    "/health": "GET",
}
# How long a client that reads nothing can hold up the end.
GRACE_SECONDS = 10


@dataclass
class _Route:
    """Stands around one of transformers' handlers."""

    handler: Any
    form: type[fields.Request]
    name: str
    tokenizer: Any

    async def handle_request(self, body: dict[str, Any], request_id: str) -> Response:
        request = self.form.checked(body)
        if request.model not in (None, self.name):
            message = f"model is {shown(request.model)}, but this server has only {self.name!r}."
            raise RequestError(message, 404, "model_not_found")
        request.check_for(self.tokenizer)
        job = request.job()
        current_job.set(job)
        # The request's task lasts until the reply has been sent, or the client has hung up.
        if task := asyncio.current_task():
            task.add_done_callback(job.abandon)
        reply = await self._reply(request.for_handler(), request_id, job)
        if not isinstance(reply, StreamingResponse):
            return amended_whole(reply.body, job)
        # A status cannot be taken back, so a stream begins only with its first token.
        await job.begun.wait()
        if job.failure:
            raise job.failure
        events: Any = reply.body_iterator
        reply.body_iterator = amended_stream(events, job)
        return reply

    async def _reply(self, body: dict[str, Any], request_id: str, job: Job) -> Any:
        try:
            return await self.handler.handle_request(body, request_id)
        except Exception as error:  # a template is a program, and raises what it likes
            if job.has_prompt:
                raise job.failure or error from None
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise RequestError(f"the request cannot be made into a prompt: {cause}") from None


async def _refuse(request: fastapi.Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = RequestError("the body must be a JSON object, with Content-Type: application/json.")
    elif not isinstance(error, RequestError):
        routes = ", ".join(f"{method} {path}" for path, method in ROUTES.items())
        error = RequestError(
            f"this server has no {request.method} {request.url.path}. It has {routes}.",
            getattr(error, "status_code", 404),
        )
    return error_reply(error)


def _application(name: str, generator: Generator) -> fastapi.FastAPI:
    models, closed = OneModel(name, generator), None

    def route(handler: Any, form: type[fields.Request]) -> Any:
        return _Route(
            handler(models, models.generation_state), form, name, generator.model.tokenizer
        )

    handlers: dict[str, Any] = {
        "chat_handler": route(ChatCompletionHandler, fields.ChatCompletion),
        "completion_handler": route(CompletionHandler, fields.Completion),
        "response_handler": route(ResponseHandler, fields.Response),
        "transcription_handler": closed,
        "systemone_handler": closed,
    }
    application = build_server(models, **handlers)
    routes = application.router.routes
    routes[:] = [each for each in routes if getattr(each, "path", None) in ROUTES]
    for kind in (RequestError, RequestValidationError, 404, 405):
        application.add_exception_handler(kind, _refuse)
    return application


class Server(uvicorn.Server):
    def __init__(self, name: str, generator: Generator) -> None:
        application = _application(name, generator)
        super().__init__(
            uvicorn.Config(
                application, log_level="warning", timeout_graceful_shutdown=GRACE_SECONDS
            )
        )
        self._generator = generator

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._generator.close()
        await asyncio.to_thread(self._generator.wait)
        await super().shutdown(sockets)
