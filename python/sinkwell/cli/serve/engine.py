"""transformers' engine and its queue of requests, around the model that this process has loaded."""

import queue
import weakref
from typing import Any

from transformers.cli.serving.model_manager import EngineClient, ModelManager
from transformers.cli.serving.utils import GenerateRunner, GenerationState, canonical_model_id

from ..shared.model import Model
from .generator import Generator
from .job import RequestError, current_job


class Unlimited(GenerationState):
    def context_length(self, config: Any) -> None:
        """With a window, a text may be longer than that. The engine knows how long."""


class _Loaded:
    """In the place of the loader, so that no request can have anything loaded."""

    def __init__(self, model: Model) -> None:
        self._configs = model.network.config, model.network.generation_config
        self._tokenizer = model.tokenizer

    def load_config(self, _: str) -> tuple[Any, Any]:
        return self._configs

    def load_processor(self, _: str) -> Any:
        return self._tokenizer


class _Requests:
    """In the place of the queue to another process, it calls the runner."""

    def __init__(self, generator: Generator, results: queue.Queue[Any]) -> None:
        # The runner's thread never ends, so what it holds would be reported as leaked at exit.
        model: Any = weakref.proxy(generator)
        self._runner = GenerateRunner(
            model, generator.model.tokenizer, lambda *result: results.put(result)
        )

    def put(self, request: tuple[Any, ...]) -> None:
        method, *arguments = request
        # The runner would cancel only between tokens. A job ends itself, even within its prompt.
        if method != "cancel":
            getattr(self._runner, method)(*arguments)


class _Engine(EngineClient):
    def __init__(self, name: str, generator: Generator) -> None:
        results: queue.Queue[Any] = queue.Queue()
        loader: Any = _Loaded(generator.model)
        super().__init__(name, loader, connection=(_Requests(generator, results), results, 0))
        self._room = generator.room

    async def generate_non_streaming(self, inputs: Any, generation_kwargs: Any) -> Any:
        self._admit(inputs, generation_kwargs)
        return await super().generate_non_streaming(inputs, generation_kwargs)

    def generate_streaming(
        self, inputs: Any, generation_kwargs: Any, response_parser: Any = None
    ) -> Any:
        self._admit(inputs, generation_kwargs)
        return super().generate_streaming(inputs, generation_kwargs, response_parser)

    def _admit(self, inputs: Any, options: dict[str, Any]) -> None:
        """Changes the options in place, since the handler tells from them why an answer ended."""
        job, length = current_job.get(), inputs["input_ids"].shape[-1]
        job.has_prompt = True
        if not length:
            raise RequestError("the prompt has no tokens. Give some text to continue.")
        options.update(job.settings, job=job)
        options["max_new_tokens"] = job.most_tokens = self._room.for_answer(
            length, options["max_new_tokens"], is_required="max_new_tokens" in job.settings
        )


class OneModel(ModelManager):
    def __init__(self, name: str, generator: Generator) -> None:
        super().__init__(generation_state=Unlimited())
        self.force_model = name
        self.engines[canonical_model_id(name)] = _Engine(name, generator)
