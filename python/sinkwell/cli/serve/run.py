"""`sinkwell serve`."""

import argparse
import gc
import ipaddress
import socket

from ..._errors import ArgumentError
from ..._extras import Releases, check_release
from ..shared.launch import current_launch
from ..shared.model import flag_that_needs_window, load_from_flags
from ..shared.stores import stores_from_flags
from ..shared.terminal import note
from ..shared.values import OWN_LAYERS
from .generator import Generator

# The server of earlier releases is built otherwise.
RELEASES = Releases("5.25", 6, partly="5.25")


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        cause = (getattr(error, "strerror", None) or str(error)).partition(" (while")[0]
        raise ArgumentError(
            f"cannot listen on port {port} of {host}: {cause}. Give another --port or --host."
        ) from None
    # Connections inherit this. Without it, a token may wait 40 ms for the last one's receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def load_generator(args: argparse.Namespace) -> Generator:
    # A client cannot see that a window has dropped a part of its prompt, so none is the default.
    if args.window is None and not flag_that_needs_window(args):
        args.window = OWN_LAYERS
    stores = stores_from_flags(args)
    model, policy = load_from_flags(args, None)
    if not model.tokenizer.chat_template:
        raise ArgumentError(
            f"serve needs a model with a chat template, and {args.model} has none. "
            "Use an instruction-tuned model, or sinkwell generate."
        )
    return Generator(model, policy, stores)


def _announce(name: str, generator: Generator, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    if not ipaddress.ip_address(host).is_loopback:
        note(f"warning: the server asks for no key, so anyone who can reach {host} can use it.")
    address = f"[{host}]" if ":" in host else host
    note(f"serving {name} at http://{address}:{port}/v1; {generator}")


def run(args: argparse.Namespace) -> None:
    if current_launch().ranks > 1:
        raise ArgumentError("serve runs in one process. Start it without torchrun.")
    check_release("sinkwell serve", "transformers", RELEASES)
    from .server import Server

    # Before the model, which may take minutes to load. Early clients wait in the socket's queue.
    with listen(args.host, args.port) as listener:
        generator = load_generator(args)
        server = Server(args.model, generator)
        _announce(args.model, generator, listener)
        gc.freeze()  # or a full collection would walk all of PyTorch in the middle of a reply
        try:
            server.run([listener])
        finally:
            gc.unfreeze()
