"""`sinkwell chat`."""

import argparse
import re
import signal
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from rich.console import Console

from ..._errors import ArgumentError, CapacityError, Error
from ...transformers import SinkwellPrefixes
from ..shared.launch import current_launch
from ..shared.model import Model, Policy, load_from_flags
from ..shared.prompt_cache import PromptCache
from ..shared.sampling import sampling_from_flags
from ..shared.stores import stores_from_flags
from ..shared.terminal import note
from ..shared.text_file import argument_or_file
from .conversation import LIVE_SEQUENCES, Conversation, Reply
from .messages import Messages
from .template import ChatTemplate

COMMANDS = {
    "/retry": "write the last reply again",
    "/undo": "take back the last message and its reply",
    "/reset": "start a new conversation",
    "/help": "show this",
    "/exit": "leave, as Ctrl-D does",
}
HELP = (
    *(f"{name:<7} {meaning}" for name, meaning in COMMANDS.items()),
    "Ctrl-C stops a reply. End a line with \\ to go on in the next.",
)


def _note(text: str) -> None:
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    console.print(text, style="dim")


def _system_prompt(args: argparse.Namespace) -> str | None:
    if args.system is None and args.system_file is None:
        return None
    if str(args.system_file) == "-":
        raise ArgumentError("--system-file cannot be standard input, which brings the messages.")
    text = argument_or_file(args.system, args.system_file, args.encoding, "--system-file")
    return text.strip()


def _resumed(system: str | None, file: PromptCache | None) -> str | None:
    """The system prompt. A saved conversation brings its own."""
    if file is None or not file.notes:
        return system
    if system not in (None, saved := file.notes.get("system")):
        raise ArgumentError(
            f"the conversation in {file.path} has another system prompt. "
            "Leave this one out to go on with it, or name another file."
        )
    return saved


def _keeping(opening: int, policy: Policy, model: Model, args: argparse.Namespace) -> Policy:
    """The policy with the conversation's opening as its sink tokens, unless the flags give some."""
    if policy.window is None:
        return policy
    sink_tokens = policy.sink_tokens
    if args.sink_tokens is None:
        sink_tokens = opening
    room = model.context_length - sink_tokens
    if room < (args.window or 1):
        raise ArgumentError(
            f"{sink_tokens:,} sink tokens and a window of {policy.window:,} are more than the "
            f"model's context of {model.context_length:,}. Shorten the system prompt or --window."
        )
    return replace(policy, sink_tokens=sink_tokens, window=min(policy.window, room))


def _check_budget(model: Model, policy: Policy) -> None:
    """Refuses now a budget that would end the conversation once its window has filled."""
    if not policy.is_bounded or model.max_bytes is None:
        return
    try:
        model.check_room(policy, 2 * model.context_length + 1024, sequences=LIVE_SEQUENCES)
    except CapacityError as error:
        raise ArgumentError(
            f"--max-bytes is {model.max_bytes:,}, but a chat with {policy} needs up to "
            f"{model.max_bytes + error.shortfall:,}: a turn holds the cache and two forks of it. "
            "Raise it, or lower --window."
        ) from None


class _SecondInterrupt(KeyboardInterrupt):
    """Leaves the chat, which a first Ctrl-C at a terminal never does."""


@contextmanager
def _stoppable(is_typed: bool) -> Iterator[Callable[[], bool]]:
    """At a terminal, a first Ctrl-C only asks to stop, so that it falls between two forwards."""
    asked: list[int] = []

    def ask(number: int, _: object) -> None:
        if asked:
            raise _SecondInterrupt
        asked.append(number)

    previous = signal.getsignal(signal.SIGINT)
    try:
        if is_typed:
            signal.signal(signal.SIGINT, ask)
        yield lambda: bool(asked)
    finally:
        if is_typed:
            signal.signal(signal.SIGINT, previous)


def _speed(verb: str, tokens: int, seconds: float) -> str:
    return f"{verb} {tokens:,}" + (f" at {tokens / seconds:.1f} per second" if tokens else "")


def _report(reply: Reply | None, is_stopped: bool) -> str:
    if reply is None:
        return "stopped, and the message taken back"
    cut = ", stopped" if is_stopped else ", cut off by --max-new-tokens"
    stored = f" after {reply.stored:,} from the prefix store" if reply.stored else ""
    return (
        f"{_speed('read', reply.read, reply.reading_seconds)}{stored}, "
        f"{_speed('wrote', reply.written, reply.writing_seconds)}{'' if reply.is_complete else cut}"
    )


def _status(conversation: Conversation) -> str:
    return (
        f"{conversation.length:,} tokens so far; "
        f"cache {conversation.cache.bytes_in_use / 2**20:.1f} MiB; "
        f"can undo {len(conversation.turns)}"
    )


def _act(conversation: Conversation, text: str, stopped: Callable[[], bool]) -> str:
    """Does what a message or a command asks for, and says what happened."""
    if text == "/undo":
        conversation.undo()
        return "undone"
    if text == "/reset":
        conversation.reset()
        return "a new conversation"
    if text == "/retry":
        return _report(conversation.retry(stopped), stopped())
    if re.fullmatch("/[a-z]+", text):
        raise ArgumentError(
            f"{text} is not one of {', '.join(COMMANDS)}. To send it, put a space before it."
        )
    return _report(conversation.say(text.strip(), stopped), stopped())


def _saver(
    conversation: Conversation, file: PromptCache | None, notes: dict[str, str]
) -> Callable[[], None]:
    """A function that saves the conversation, unless the file has it already."""
    saved = weakref.ref(conversation.cache)

    def save() -> None:
        nonlocal saved
        if file is not None and saved() is not conversation.cache:
            file.save(conversation.cache, notes)
            saved = weakref.ref(conversation.cache)

    return save


def _serve(conversation: Conversation, messages: Messages, save: Callable[[], None]) -> bool:
    """Acts on the next message. False if there is none."""
    try:
        text = messages.next()
        if text is None or (text := text.rstrip()) == "/exit":
            return False
        if text == "/help":
            _note("\n".join(HELP))
        elif text:
            with _stoppable(messages.is_typed) as stopped:
                outcome = _act(conversation, text, stopped)
                _note(f"{outcome}; {_status(conversation)}")
                save()
    except Error as error:
        # A script's later lines count on its earlier ones. A person can see, and go on.
        if not messages.is_typed:
            raise
        note(str(error))
    return True


def _converse(conversation: Conversation, messages: Messages, save: Callable[[], None]) -> None:
    goes_on = True
    while goes_on:
        try:
            goes_on = _serve(conversation, messages, save)
        except KeyboardInterrupt as interrupt:
            if isinstance(interrupt, _SecondInterrupt) or not messages.is_typed:
                raise
            _note("\nCtrl-D or /exit leaves.")
    save()  # in case the last attempt failed


def run(args: argparse.Namespace) -> None:
    if current_launch().ranks > 1:
        raise ArgumentError("chat runs in one process. Start it without torchrun.")
    file = None if args.prompt_cache is None else PromptCache(args.prompt_cache, "chat")
    messages, system = Messages(args.encoding), _resumed(_system_prompt(args), file)
    sampling, stores = sampling_from_flags(args), stores_from_flags(args)
    model, policy = load_from_flags(args, None)
    template = ChatTemplate(model.tokeniser_for(system or "", trusting=args.control_tokens), system)
    # A template may write today's date into the opening, which can change its length.
    noted = file.notes.get("sink_tokens", "") if file else ""
    opening = (
        int(noted) if noted.isdecimal() else max(policy.sink_tokens, template.opening_length())
    )
    policy = _keeping(opening, policy, model, args)
    _check_budget(model, policy)
    # A conversation cannot be read again when it outgrows a RoPE for short texts.
    cache = model.new_cache(policy, length=model.context_length)
    conversation = Conversation(
        model,
        template,
        cache,
        prefixes=SinkwellPrefixes(cache, interval=None, stores=stores) if stores else None,
        sampling=sampling,
        max_new_tokens=args.max_new_tokens,
        undo=args.undo,
    )
    if file is not None:
        file.load(conversation.cache)
    if conversation.length:
        _note(f"resumed; {_status(conversation)}")
    growth = "" if policy.is_bounded else ", so the cache may grow with the conversation"
    _note(f"{policy}{growth}" + ("; /help lists the commands" if messages.is_typed else ""))
    notes = {"sink_tokens": str(policy.sink_tokens)} | (
        {} if system is None else {"system": system}
    )
    _converse(conversation, messages, _saver(conversation, file, notes))
