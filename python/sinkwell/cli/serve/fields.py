"""Checks the fields of a request. Each is honoured, is only a hint, or is refused by name.

transformers' handlers would pass over many with a line in the log, which no client sees.
"""

import hashlib
import inspect
import json
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Json,
    ValidationError,
)

from ..._errors import shown
from .job import Job, RequestError

# These change no answer.
HINTS = (
    *("metadata", "prediction", "prompt_cache_key", "prompt_cache_retention"),
    *("safety_identifier", "service_tier", "store", "user"),
)
ROLES = ("system", "developer", "user", "assistant", "tool")
TEXT_PARTS = ("text", "input_text", "output_text")
# Any lower, and the logits overflow.
LEAST_TEMPERATURE = 1e-6

Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Temperature = Annotated[float, Field(ge=0, le=100)]
Token = Annotated[str, Field(pattern="^[0-9]{1,9}$")]
Bias = Annotated[float, Field(ge=-100, le=100)]
Objects = Annotated[list[dict[str, Any]], Field(min_length=1)]


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _alone(value: object) -> object:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class Settings(Strict):
    """Those of `generate` that a request or a model may give. Others would replace the cache."""

    do_sample: bool | None = None
    temperature: Temperature | None = None
    top_k: Annotated[int, Field(ge=0)] | None = None
    top_p: Share | None = None
    min_p: Share | None = None
    typical_p: Share | None = None
    repetition_penalty: Annotated[float, Field(gt=0)] | None = None
    no_repeat_ngram_size: Annotated[int, Field(ge=0)] | None = None
    min_new_tokens: Annotated[int, Field(ge=0)] | None = None
    max_new_tokens: Count | None = None


class Request(Strict):
    # For each option that is not supported, the value that asks for nothing.
    NEUTRAL: ClassVar[dict[str, object]] = {}

    model: str | None = None
    stream: bool = False
    stream_options: dict[Literal["include_usage", "include_obfuscation"], bool | None] | None = None
    temperature: Temperature | None = None
    top_p: Share | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    generation_config: Json[Settings] | None = Field(None, exclude=True)
    cache_salt: Any = Field(None, exclude=True)

    @classmethod
    def checked(cls, body: dict[str, Any]) -> Self:
        given = {name: v for name, v in body.items() if v is not None and name not in HINTS}
        for name, neutral in cls.NEUTRAL.items():
            value = given.pop(name, neutral)
            if value != neutral or isinstance(value, bool) != isinstance(neutral, bool):
                raise RequestError(
                    f"{name} is {shown(value)}, but this server supports only "
                    f"{json.dumps(neutral)}. Leave it out."
                )
        if not isinstance(salt := given.get("cache_salt", ""), str):
            raise RequestError(f"cache_salt is {shown(salt)}, but must be a string.")
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise RequestError(_complaint(error)) from None

    def check_for(self, tokenizer: Any) -> None:
        """Refuses what this model's prompt would leave out."""

    def for_handler(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    def job(self) -> Job:
        # JSON tells no salt from an empty one, and has a spelling for every string.
        namespace = hashlib.sha256(json.dumps(self.cache_salt).encode()).hexdigest()
        return Job(namespace, self.settings())

    def settings(self) -> dict[str, Any]:
        """As arguments of `generate`."""
        found = (self.generation_config or Settings()).model_dump(exclude_none=True)
        found |= _given(temperature=self.temperature, top_p=self.top_p)
        # transformers would ignore these for a model that does not sample by default.
        if found.keys() & {"temperature", "top_k", "top_p", "min_p", "typical_p"}:
            found.setdefault("do_sample", True)
        if found.get("temperature", 1) < LEAST_TEMPERATURE:
            found["do_sample"] = False
        return found


class Completing(Request):
    """What completions and chat completions have in common."""

    max_tokens: Count | None = None
    frequency_penalty: Annotated[float, Field(gt=-1, le=2)] | None = None
    logit_bias: dict[Token, Bias] = Field({}, exclude=True)
    stop: Annotated[list[str], BeforeValidator(_listed), Field(max_length=16)] = Field(
        [], exclude=True
    )

    def settings(self) -> dict[str, Any]:
        biases = {(int(token),): float(bias) for token, bias in self.logit_bias.items()}
        given = _given(max_new_tokens=self.max_tokens, sequence_bias=biases or None)
        return super().settings() | given

    def job(self) -> Job:
        return replace(super().job(), stops=list(filter(None, self.stop)))


class Conversing(Request):
    """What chat completions and responses have in common."""

    tools: list[dict[str, Any]] | None = None
    tool_choice: Literal["auto", "none"] = Field("auto", exclude=True)

    def check_for(self, tokenizer: Any) -> None:
        if self.tool_choice == "none" or not self.tools:
            self.tools = None
            return
        if "tools" not in tokenizer.get_chat_template(tools=self.tools):
            raise RequestError(
                "tools are given, but this model's chat template has no place for them. "
                "Leave them out, or serve a model that calls tools."
            )
        for tool in self.tools:
            if tool.get("type") != "function":
                raise RequestError(
                    f"tools has one of type {shown(tool.get('type'))}, but each must be a function."
                )


class Completion(Completing):
    NEUTRAL: ClassVar = {"n": 1, "best_of": 1, "echo": False, "presence_penalty": 0, "suffix": ""}

    prompt: Annotated[str, BeforeValidator(_alone)]


class ChatCompletion(Completing, Conversing):
    NEUTRAL: ClassVar = {
        **{"n": 1, "presence_penalty": 0, "logprobs": False, "top_logprobs": 0},
        **{"modalities": ["text"], "response_format": {"type": "text"}},
        "parallel_tool_calls": True,
    }

    messages: Objects
    max_completion_tokens: Count | None = None
    chat_template_kwargs: dict[str, Any] = {}

    def check_for(self, tokenizer: Any) -> None:
        super().check_for(tokenizer)
        for message in self.messages:
            _settle_role(message, tokenizer.get_chat_template(tools=self.tools))
            _require_text(message.get("content"))
        own = inspect.signature(tokenizer.apply_chat_template).parameters.keys() - {"documents"}
        if taken := own & self.chat_template_kwargs.keys():
            raise RequestError(
                f"chat_template_kwargs has {min(taken)}, but is only for a template's variables."
            )

    def settings(self) -> dict[str, Any]:
        return super().settings() | _given(max_new_tokens=self.max_completion_tokens)


def _as_messages(value: object) -> object:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


class Response(Conversing):
    NEUTRAL: ClassVar = {
        **{"background": False, "include": [], "top_logprobs": 0, "truncation": "disabled"},
        **{"parallel_tool_calls": True, "text": {"format": {"type": "text"}}},
    }

    input: Annotated[Objects, BeforeValidator(_as_messages)]
    instructions: str | None = None
    max_output_tokens: Count | None = None

    def check_for(self, tokenizer: Any) -> None:
        super().check_for(tokenizer)
        if "role" not in self.input[0]:  # transformers then takes all for the parts of one message
            _require_text(self.input)
        for item in self.input:
            _settle_role(item, tokenizer.get_chat_template(tools=self.tools))
            if item.get("type") != "reasoning":
                _require_text(item.get("content", item.get("output")))

    def for_handler(self) -> dict[str, Any]:
        body = super().for_handler()
        # transformers would put the instructions in the place of a system message.
        if self.instructions and self.input[0].get("role") == "system":
            body["input"].insert(0, {"role": "system", "content": body.pop("instructions")})
        return body

    def settings(self) -> dict[str, Any]:
        return super().settings() | _given(max_new_tokens=self.max_output_tokens)


def _given(**values: object) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _settle_role(message: dict[str, Any], template: str) -> None:
    """Many templates leave out a message whose role they do not know, and say nothing."""
    role = message.get("role", "user")
    if role not in ROLES:
        raise RequestError(f"a role is {shown(role)}, but must be one of {', '.join(ROLES)}.")
    if role == "developer" and role not in template:
        message["role"] = "system"


def _require_text(content: object) -> None:
    if content is None or isinstance(content, str):
        return
    if not isinstance(content, list):
        raise RequestError(f"a content is {shown(content)}, but must be a string or a list.")
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind not in TEXT_PARTS:
            raise RequestError(
                f"a message has a part of type {shown(kind)}, but this server reads only text."
            )


def _complaint(error: ValidationError) -> str:
    first = error.errors()[0]
    name = ".".join(map(str, first["loc"])) or "a field's name"
    if first["type"] == "missing":
        return f"the request lacks {name}."
    if first["type"] == "extra_forbidden" and name in Settings.model_fields:
        return f"this server takes {name} only inside generation_config, which is a string of JSON."
    if first["type"] == "extra_forbidden":
        return f"this server does not support {name}. Leave it out."
    return f"{name} is {shown(first['input'])}. {first['msg']}."
