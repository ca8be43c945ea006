"""Runs Ansible's filters, tests and lookups for `hostq play`.

Standard input is a socket. Each message is one line of JSON, and gets one line in reply. Before it
replies, a plugin may ask for variables, and hostq may need other plugins to render those.
"""

from __future__ import annotations

import atexit
import base64
import datetime
import importlib
import json
import operator
import os
import pickle
import random
import socket
import string
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from collections.abc import Set as AbstractSet
from typing import Any

OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda item, container: item in container,
    "negate": operator.neg,
    "slice": lambda value, *bounds: value[slice(*bounds)],
    "str": str,
}
MICROSECOND = datetime.timedelta(microseconds=1)
MOST_MEMBERS = 100_000


class Channel:
    """The socket to hostq. Plugins get an empty standard input in its place."""

    def __init__(self) -> None:
        self.file = socket.socket(fileno=os.dup(0)).makefile("rwb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def send(self, reply: object) -> None:
        self.file.write(json.dumps(reply).encode() + b"\n")
        self.file.flush()

    def receive(self) -> Any:
        line = self.file.readline()
        if not line:
            sys.exit()
        return json.loads(line)


class Variables(MutableMapping[str, Any]):
    """A task's variables. hostq renders each one when a plugin first reads it."""

    def __init__(self, server: Server, templar: Any, known: dict[str, Any]) -> None:
        self.server, self.templar, self.known = server, templar, known
        self.names = dict.fromkeys([*server.ask("wants_names"), "hostvars", *known])

    def __getitem__(self, name: str) -> Any:
        if name not in self.names:
            raise KeyError(name)
        if name not in self.known:
            self.known[name] = self.server.decode(
                self.server.ask({"wants_variable": name})
            )
            # Only a marker is trusted as a template, so only a marker is rendered here.
            if self.server.is_marker(self.known[name]):
                return self.templar.template(self.known.pop(name))
        return self.known[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.names[name], self.known[name] = None, value

    def __delitem__(self, name: str) -> None:
        del self.names[name]

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def copy(self) -> dict[str, Any]:
        """For a plugin that renders a template of its own, with some variables added."""
        return self.as_templates()

    def __deepcopy__(self, memo: object) -> dict[str, Any]:
        return self.as_templates()

    def as_templates(self) -> dict[str, Any]:
        """Ansible's templates take only a real dict, so each value is a template that fetches it."""
        fetch = "{{{{ hostq_variable({}) }}}}".format
        names = [name for name in self.names if name.isidentifier()]
        return {
            **{name: self.server.trust(fetch(repr(name))) for name in names},
            **self.known,
        }


class Server:
    def __init__(self, channel: Channel, setup: dict[str, list[str]]) -> None:
        load = importlib.import_module
        self.channel = channel
        self.jinja: Any = load("jinja2")
        self.markup: Any = load("markupsafe").Markup
        self.errors: Any = load("ansible.errors")
        self.loaders: Any = load("ansible.plugins.loader")
        self.templating: Any = load("ansible.template")
        self.files = load("ansible.parsing.dataloader").DataLoader()
        # Since 2.19, text is a template only if it is trusted. Before, it was unless it was unsafe.
        if hasattr(self.templating, "trust_as_template"):
            self.trust, self.distrust = self.templating.trust_as_template, str
            self.omit = load("ansible._internal._templating._utils").Omit
        else:
            self.trust, self.distrust = str, load("ansible.utils.unsafe_proxy").wrap_var
            self.omit = object()
        if hasattr(self.loaders, "init_plugin_loader"):
            self.loaders.init_plugin_loader()
        collections = load("ansible.utils.collection_loader").AnsibleCollectionConfig
        collections.playbook_paths = setup["playbook_folders"]
        for folder in setup["playbook_folders"] + setup["role_folders"]:
            self.loaders.add_all_plugin_dirs(folder)
        self.markers: list[Exception] = []
        self.calls: list[Call] = []
        run = self.jinja.pass_context(lambda context: self.calls[-1].run(context))
        # With this mark, Ansible lets the function read undefined values and pass them on.
        run._directcall = True
        self.jinja.defaults.DEFAULT_NAMESPACE.update(
            hostq_call=run,
            hostq_variable=lambda name: self.calls[-1].variables()[name],
            hostq_marker=self.trip,
        )

    def serve(self) -> Any:
        """Answers questions, until hostq replies to one of ours."""
        while "reply" not in (message := self.channel.receive()):
            try:
                if "search" in message:
                    reply: object = {
                        "value": self.search(message["search"], message["name"])
                    }
                else:
                    reply = self.answer(message)
            except self.errors.AnsibleUndefinedVariable as error:
                reply = {"undefined": printable(error)}
            except Exception as error:  # noqa: BLE001 (a plugin may raise anything)
                reply = {"error": printable(error)}
            self.channel.send(reply)
        return message["reply"]

    def ask(self, question: object) -> Any:
        self.channel.send(question)
        return self.serve()

    def answer(self, message: dict[str, Any]) -> object:
        call = Call(self, message)
        self.calls.append(call)
        try:
            return call.answer()
        finally:
            self.calls.pop()
            if not self.calls:
                self.markers.clear()

    def search(self, kind: str, name: str) -> object:
        loader = getattr(self.loaders, f"{kind}_loader")
        stock = {
            "filter": self.jinja.defaults.DEFAULT_FILTERS,
            "test": self.jinja.tests.TESTS,
        }
        short = name.removeprefix("ansible.builtin.").removeprefix("ansible.legacy.")
        if short in stock.get(kind, ()):
            return "found"
        try:
            if loader.has_plugin(name) if kind == "lookup" else loader.get(name):
                return "found"
        except KeyError:
            pass
        finder = importlib.import_module(
            "ansible.utils.collection_loader._collection_finder"
        )
        routes = finder._get_collection_metadata("ansible.builtin")["plugin_routing"]
        if moved := routes.get(kind, {}).get(short, {}).get("redirect"):
            return {"unavailable": f"it is now {moved}, which is not installed"}
        if "." in short:
            return {"unknown": []}
        if kind == "lookup":
            theirs = [
                os.path.basename(path)[:-3] for path in loader.all(path_only=True)
            ]
        else:
            theirs = [plugin._load_name.rpartition(".")[2] for plugin in loader.all()]
        return {"unknown": [*stock.get(kind, ()), *theirs]}

    def trip(self, index: int) -> Any:
        error = self.markers[index]
        if isinstance(error, self.errors.AnsibleUndefinedVariable):
            return self.calls[-1].environment.undefined(hint=error.message)
        raise error

    def is_marker(self, value: object) -> bool:
        return isinstance(value, str) and value.startswith("{{ hostq_marker(")

    def decode(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.distrust(value)
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind in ("undefined", "error"):
            error = (
                "AnsibleUndefinedVariable" if kind == "undefined" else "AnsibleError"
            )
            self.markers.append(getattr(self.errors, error)(content))
            return self.trust(f"{{{{ hostq_marker({len(self.markers) - 1}) }}}}")
        decoders: dict[str, Callable[[Any], Any]] = {
            "int": int,
            "float": float,
            "markup": self.markup,
            "binary": lambda text: self.distrust(
                base64.b64decode(text).decode(errors="surrogateescape")
            ),
            "tuple": lambda items: tuple(self.decode(items)),
            "map": lambda entries: dict(self.decode(entries)),
            "datetime": datetime.datetime.fromisoformat,
            "timedelta": lambda count: count * MICROSECOND,
            "range": lambda bounds: range(*bounds),
            "omit": lambda _: self.omit,
            "blank": lambda _: self.jinja.Undefined(),
            # Only `encode` makes these: data always travels under one of the names above.
            "pickle": lambda text: pickle.loads(base64.b64decode(text)),
        }
        return decoders[kind](content)

    def encode(self, value: Any) -> object:
        if isinstance(value, self.jinja.Undefined):
            if "Undefined" not in type(value).__name__:
                value.trip()  # It stands for another error, which this raises.
            return {"undefined": value._undefined_message}
        if value is None or isinstance(value, bool):
            return value
        if value is self.omit:
            return {"omit": None}
        if isinstance(value, self.markup):
            return {"markup": str(value)}
        if isinstance(value, str):
            data = value.encode(errors="surrogateescape")
            try:
                return data.decode()
            except UnicodeDecodeError:
                return {"binary": base64.b64encode(data).decode()}
        if isinstance(value, int) and value.bit_length() < 128:
            return {"int": str(int(value))}
        if isinstance(value, float):
            return {"float": repr(float(value))}
        if isinstance(value, datetime.datetime) and value.tzinfo is None:
            return {"datetime": value.isoformat()}
        if isinstance(value, datetime.timedelta) and abs(value.days) < 10**8:
            return {"timedelta": value // MICROSECOND}
        if isinstance(value, Mapping):
            return {
                "map": [[self.encode(key), self.encode(value[key])] for key in value]
            }
        if isinstance(value, tuple):
            return {"tuple": [self.encode(item) for item in value]}
        if isinstance(value, (Sequence, AbstractSet, Iterator)) and not isinstance(
            value, bytes
        ):
            return [self.encode(item) for item in value]
        return {"object": self.describe(value)}

    def describe(self, value: Any) -> dict[str, object]:
        try:
            pickled = base64.b64encode(pickle.dumps(value)).decode()
        except (pickle.PicklingError, TypeError, AttributeError):
            pickled = None
        is_listed = (
            hasattr(value, "__iter__")
            and 0 <= operator.length_hint(value, -1) <= MOST_MEMBERS
        )
        return {
            "pickle": pickled,
            "type_name": type(value).__name__,
            "text": value.decode(errors="replace")
            if isinstance(value, bytes)
            else str(value),
            "repr": repr(value),
            "is_true": bool(value),
            "is_storable": isinstance(
                value, (int, bytes, datetime.date, datetime.time)
            ),
            "members": [self.encode(member) for member in value] if is_listed else None,
        }


class Call:
    """One question. It runs inside a template, since plugins expect to be called from one."""

    def __init__(self, server: Server, message: dict[str, Any]) -> None:
        self.server, self.message = server, message
        self.kind, self.name = message["kind"], message["name"]
        self.reply: object = None
        self.environment: Any = None
        self.fetched: Variables | None = None
        if message["search_path"]:
            server.files.set_basedir(message["search_path"][-1])
        self.templar = server.templating.Templar(loader=server.files, variables={})

    def variables(self) -> Variables:
        if self.fetched is None:
            known = {"ansible_search_path": self.message["search_path"]}
            self.fetched = Variables(self.server, self.templar, known)
        return self.fetched

    def answer(self) -> object:
        positional, named = self.server.decode(self.message["arguments"])
        if self.message["seed"] is not None:
            add_salt(positional, named, self.message["seed"])
        # A lookup, or a filter from outside Ansible, may read any variable.
        is_stock = self.name in self.server.jinja.defaults.DEFAULT_FILTERS
        reads = self.kind in ("lookup", "filter", "test") and not is_stock
        visible = self.variables().as_templates() if reads else {}
        self.templar.available_variables = {
            **visible,
            "hostq_arguments": [positional, named],
        }
        self.templar.template(self.server.trust("{{ hostq_call() }}"))
        return self.reply

    def run(self, context: Any) -> Any:
        self.environment = context.environment
        positional, named = context["hostq_arguments"]
        result = self.result(context, list(positional), dict(named))
        if isinstance(result, self.server.jinja.Undefined):
            return result
        is_method = self.kind == "attribute" and callable(result)
        self.reply = "method" if is_method else {"value": self.server.encode(result)}
        return ""

    def result(self, context: Any, positional: list[Any], named: dict[str, Any]) -> Any:
        environment = self.environment

        def guarded(function: Callable[..., Any], /, *rest: Any, **named: Any) -> Any:
            """Calls as a template does, so that reading an undefined value is an error."""
            if hasattr(environment, "call"):
                return environment.call(context, function, *rest, **named)
            return function(*rest, **named)

        if self.kind == "lookup":
            loader = self.server.loaders.lookup_loader
            plugin = loader.get(
                self.name, loader=self.server.files, templar=self.templar
            )
            if plugin is None:
                raise LookupError(f"Ansible has no lookup `{self.name}`")
            return guarded(
                lambda: plugin.run(positional, variables=self.variables(), **named)
            )
        if self.kind == "operator":
            function = {**OPERATORS, "item": environment.getitem}[self.name]
            return guarded(lambda: function(*positional))
        first, *rest = positional
        if self.kind in ("filter", "test"):
            call = getattr(environment, f"call_{self.kind}")
            return call(self.name, first, rest, named, context=context)
        attribute = environment.getattr(first, self.name)
        return (
            attribute
            if self.kind == "attribute"
            else guarded(attribute, *rest, **named)
        )


def add_salt(positional: list[Any], named: dict[str, Any], seed: int) -> None:
    """Gives `password_hash` a salt that a resumed play picks again. A salt is no secret."""
    given = {
        **dict(zip(("password", "hashtype", "salt", "salt_size"), positional)),
        **named,
    }
    if given.get("salt"):
        return
    scheme = str(given.get("hashtype", "sha512"))
    is_bcrypt = scheme in ("blowfish", "bcrypt")
    size = 22 if is_bcrypt else given.get("salt_size") or (8 if "md5" in scheme else 16)
    salt = "".join(
        random.Random(seed).choices(string.ascii_letters + string.digits, k=size)
    )
    # The last character of bcrypt's salt has only two bits.
    salt = salt[:-1] + "e" if is_bcrypt else salt
    if len(positional) > 2:
        positional[2] = salt
    else:
        named["salt"] = salt


def printable(error: BaseException) -> str:
    text = str(error) or type(error).__name__
    return (
        text.removeprefix("Error rendering template: ")
        .encode(errors="replace")
        .decode()
    )


def main() -> None:
    channel = Channel()
    # hostq waits for the socket to close. Registered first, this runs after Ansible has tidied up.
    atexit.register(os._exit, 0)
    setup = channel.receive()
    try:
        importlib.import_module("ansible.release")
    except ImportError:
        channel.send({"value": False})
        return
    try:
        server = Server(channel, setup)
    except (Exception, SystemExit) as error:  # noqa: BLE001 (so may a broken installation)
        channel.send({"error": printable(error)})
        return
    channel.send({"value": True})
    server.serve()


main()
