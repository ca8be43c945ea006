"""Finds and runs one module of the host's own Ansible installation, with no controller.

    find NAME                  prints where the module is, or the names that exist
    check NAME PLACE           succeeds if the Ansible that `find` placed works in this Python
    run NAME PLACE [no_log]    runs the module, on the arguments that are on standard input

`run` is in the host's system Python, so this keeps to what Python 3.7 has.
"""

from __future__ import annotations

import base64
import importlib.util
import io
import json
import os
import re
import runpy
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import deque
from pathlib import Path
from typing import Any, NoReturn

BUILTIN = "ansible.builtin"
# Stands for a module from a playbook's `library`, whose source is among its arguments.
LIBRARY = "hostq.fleet.library"
JSON_ARGS = b"<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>"
PACKAGE_MANAGERS = {
    "apt-get": "apt",
    "dnf": "dnf",
    "yum": "yum",
    "zypper": "community.general.zypper",
    "apk": "community.general.apk",
    "pacman": "community.general.pacman",
}
# Half of each of these is a plugin on the controller.
NEED_A_CONTROLLER = {"async_wrapper", "async_status"}
NOT_FOR_SYSTEMD = ("pattern", "runlevel", "sleep", "arguments", "args")
DNF_BACKENDS = {"dnf": "dnf", "dnf4": "dnf", "yum4": "dnf", "dnf5": "dnf5"}
MOST_REDIRECTS = 10
LARGEST_OUTPUT = 16 << 20
MOST_JSON_STARTS = 100
MASK = "********"


class Installation:
    """Ansible's own package, and the folders that hold collections."""

    def __init__(self, package: str, collections: list[str]) -> None:
        self.package = Path(package)
        self.collections = collections

    def folders(self, collection: str) -> tuple[Path, Path] | None:
        """A collection's modules, and the file that holds its redirects."""
        if collection == BUILTIN:
            return (
                self.package / "modules",
                self.package / "config/ansible_builtin_runtime.yml",
            )
        for root in self.collections:
            folder = Path(root, "ansible_collections", *collection.split("."))
            if folder.is_dir():
                return folder / "plugins/modules", folder / "meta/runtime.yml"
        return None

    def resolve(self, name: str) -> str:
        """The name to import. A LookupError says why there is none."""
        if name == LIBRARY:
            return name
        for _ in range(MOST_REDIRECTS):
            collection, _, short = name.replace("ansible.legacy.", "").rpartition(".")
            collection = collection or BUILTIN
            folders = self.folders(collection)
            if folders is None:
                raise LookupError(f"the collection {collection} is not installed")
            if (collection, short) == (BUILTIN, "package"):
                name = package_manager()
                continue
            if collection == BUILTIN and short in ("yum", "dnf"):
                short = self.rpm_module()
            file = folders[0] / f"{short}.py"
            if file.is_file() and collection != BUILTIN:
                return f"ansible_collections.{collection}.plugins.modules.{short}"
            if file.is_file() and runs_alone(file):
                return f"ansible.modules.{short}"
            if file.is_file():
                raise LookupError("it needs Ansible's controller")
            name = redirect(folders[1], short)
        raise LookupError("its redirects go in a circle")

    def rpm_module(self) -> str:
        """`yum` and `dnf` both stand for the module of whichever the host has."""
        if os.path.realpath("/usr/bin/dnf").endswith("dnf5"):
            return "dnf5"
        # Ansible 2.16 and older have a module for the yum that came before dnf.
        has_module = (self.package / "modules/yum.py").is_file()
        has_yum = os.path.exists("/usr/bin/yum") and not os.path.exists("/usr/bin/dnf")
        return "yum" if has_module and has_yum else "dnf"

    def load(self) -> None:
        """Makes Ansible importable, without the other packages that were installed for its Python."""
        spec = importlib.util.spec_from_file_location(
            "ansible", self.package / "__init__.py"
        )
        if (
            spec is None
            or spec.loader is None
            or not os.access(self.package, os.R_OK | os.X_OK)
        ):
            fail(f"this user cannot read Ansible, which is in {self.package}")
        sys.modules["ansible"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["ansible"])
        collections = type(sys)("ansible_collections")
        collections.__path__ = [
            str(Path(root, "ansible_collections")) for root in self.collections
        ]
        sys.modules["ansible_collections"] = collections


def runs_alone(file: Path) -> bool:
    """The others hold only documentation."""
    return file.stem not in NEED_A_CONTROLLER and b"__main__" in file.read_bytes()


def package_manager() -> str:
    for program, module in PACKAGE_MANAGERS.items():
        if shutil.which(program, path="/usr/bin:/bin:/usr/sbin:/sbin"):
            return module
    raise LookupError("this host has no package manager that Ansible knows")


def redirect(runtime: Path, name: str) -> str:
    routes: dict[str, Any] = {}
    if runtime.is_file():
        yaml = importlib.import_module("yaml")
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        routing = yaml.load(runtime.read_bytes(), loader).get("plugin_routing") or {}
        # Some modules are redirected only as actions.
        routes = {**(routing.get("action") or {}), **(routing.get("modules") or {})}
    target = (routes.get(name) or {}).get("redirect")
    if not target:
        raise LookupError("")
    return str(target)


def find(name: str) -> dict[str, Any] | None:
    spec = importlib.util.find_spec("ansible")
    if spec is None or spec.origin is None:
        return None
    usual = "~/.ansible/collections:/usr/share/ansible/collections"
    roots = os.environ.get("ANSIBLE_COLLECTIONS_PATH", usual).split(":") + sys.path
    roots = [os.path.abspath(os.path.expanduser(root)) for root in roots if root]
    roots = [
        root
        for root in roots
        if os.path.isdir(os.path.join(root, "ansible_collections"))
    ]
    installation = Installation(os.path.dirname(spec.origin), roots)
    try:
        module = installation.resolve(name)
    except LookupError as why:
        files = installation.package.glob("modules/[a-z]*.py")
        names = ["package", *(file.stem for file in files if runs_alone(file))]
        return {"missing": {"why": str(why), "names": sorted(names)}}
    place = {
        "module": module,
        "package": str(installation.package),
        "collections": roots,
    }
    return {"found": {"python": sys.executable, "place": json.dumps(place)}}


def choose_service(args: dict[str, Any]) -> str:
    """`service` stands for the module of whatever manages services here."""
    use = args.pop("use", "auto")
    if use == "auto":
        use = "systemd" if os.path.isdir("/run/systemd/system") else "service"
    if use == "systemd":
        for name in NOT_FOR_SYSTEMD:
            if args.pop(name, None) is not None:
                print(f"systemd has no use for `{name}`", file=sys.stderr)
    return str(use)


def choose_backend(module: str, args: dict[str, Any]) -> str:
    """The task may choose between dnf's two generations."""
    if "use" in args and "use_backend" in args:
        fail("parameters are mutually exclusive: ('use', 'use_backend')")
    backend = DNF_BACKENDS.get(str(args.pop("use", args.pop("use_backend", ""))))
    return f"ansible.modules.{backend}" if backend else module


def run(installation: Installation, module: str, asked: str, no_log: bool) -> None:
    """Does what the module's plugin on the controller would, and then runs the module."""
    args = json.load(sys.stdin)
    if module == LIBRARY:
        with tempfile.TemporaryDirectory() as folder:
            run_sent(args, Path(folder), no_log)
        return
    if module == "ansible.modules.service":
        module = installation.resolve(choose_service(args))
    elif asked == "package" and args.get("use", "auto") != "auto":
        module = installation.resolve(args.pop("use"))
    elif asked == "package":
        args.pop("use", None)
    elif module.startswith("ansible.modules.") and asked in ("yum", "dnf"):
        module = choose_backend(module, args)
    elif module == "ansible.modules.dnf5":
        args.pop("use_backend", None)
    elif module == "ansible.modules.copy" and not args.get("remote_src"):
        fail("this module needs remote_src; `hostq copy` sends a file to a host")
    elif module == "ansible.modules.unarchive" and args.get("creates"):
        creates = os.path.expanduser(str(args["creates"]))
        if os.path.exists(creates):
            why = f"skipped, since {creates} exists"
            print(json.dumps({"changed": False, "skipped": True, "msg": why}))
            return
    pass_arguments(args, asked, no_log)
    # A module that needs another Python, as apt does for python3-apt, starts it from these.
    restart = {"_module_fqn": module, "_modlib_path": str(installation.package.parent)}
    runpy.run_module(module, init_globals=restart, run_name="__main__", alter_sys=True)


def pass_arguments(args: dict[str, Any], name: str, no_log: bool) -> None:
    """Puts them where a Python module of Ansible's will look."""
    if no_log:
        args["_ansible_no_log"] = True
    args["_ansible_module_name"] = name
    request = json.dumps({"ANSIBLE_MODULE_ARGS": args}).encode()
    sys.argv, sys.stdin = [name], io.TextIOWrapper(io.BytesIO(request))


def run_sent(sent: dict[str, Any], folder: Path, no_log: bool) -> None:
    """Runs a module from a `library`, in whichever of Ansible's styles it is written."""
    source, args = base64.b64decode(sent["source"]), sent["args"]
    module, file = folder / "module", folder / "args"
    module.write_bytes(source.replace(JSON_ARGS, json.dumps(args).encode()))
    if b"ansible.module_utils" in source or b"ansible_collections." in source:
        for name, content in sent["utils"].items():
            (folder / "utils" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "utils" / name).write_bytes(base64.b64decode(content))
        utils = importlib.import_module("ansible.module_utils")
        utils.__path__ = [str(folder / "utils"), *utils.__path__]
        pass_arguments(args, sent["name"], no_log)
        runpy.run_path(str(module), run_name="__main__")
    elif args.get("_ansible_check_mode"):
        print(json.dumps({"skipped": True, "msg": "the module may lack a check mode"}))
    else:
        wants_json = b"WANT_JSON" in source or b"\0" in source[:1024]
        words = " ".join(f"{k}={shlex.quote(str(v))}" for k, v in args.items())
        file.write_text(json.dumps(args) if wants_json else words)
        module.chmod(0o700)
        sys.exit(subprocess.call([str(module), str(file)]))


def fork_and_report(no_log: bool) -> None:
    """Returns only in a child. The parent reports what the child printed, and ends as the child did.

    A module may print its result from another process, so only a pipe catches all of it.
    """
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        os.dup2(writing, 1)
        os.close(reading)
        os.close(writing)
        return
    os.close(writing)
    # The worker signals every process of a task, and the module decides how it ends.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    printed, status = read_until_exit(reading, child)
    if len(printed) > LARGEST_OUTPUT:
        fail(f"the module printed more than {LARGEST_OUTPUT} bytes")
    report(printed, no_log)
    sys.stdout.flush()
    sys.stderr.flush()
    if os.WIFSIGNALED(status):
        if os.WTERMSIG(status) != signal.SIGKILL:
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))


def read_until_exit(pipe: int, child: int) -> tuple[bytearray, int]:
    """What the child printed, and its wait status. A daemon that it started may keep the pipe open."""
    printed, ended, status = bytearray(), 0, 0
    while not ended:
        ended, status = os.waitpid(child, os.WNOHANG)
        if select.select([pipe], [], [], 0 if ended else 0.05)[0]:
            # One read of this size empties a pipe.
            more = os.read(pipe, 1 << 20)
            if len(printed) <= LARGEST_OUTPUT:
                printed += more
            if not more and not ended:
                ended, status = os.waitpid(child, 0)
    return printed, status


def report(printed: bytearray, no_log: bool) -> None:
    """Prints the module's result as a playbook would see it. Stray lines go to standard error."""
    text = printed.decode(errors="replace")
    found = find_result(text)
    if found is None:
        sys.stdout.buffer.write(printed)
        return
    result, stray = found
    # From 2.22 on, a module lists its secrets and leaves their masking to the controller.
    secrets = result.pop("_ansible_new_secrets", None) or []
    flatten_messages(result)
    # Under `no_log` the result stays out of the history, and the play may need its true values.
    if secrets and not no_log:
        forms = {form for s in map(str, secrets) for form in (s, json.dumps(s)[1:-1])}
        longest_first = sorted(filter(None, forms), key=len, reverse=True)
        result = {name: mask(value, longest_first) for name, value in result.items()}
        stray = mask(stray, longest_first)
    if stray:
        sys.stderr.buffer.write(f"{stray}\n".encode())
    print(json.dumps(result))


def find_result(text: str) -> tuple[dict[str, Any], str] | None:
    """The last JSON object that begins a line, and the text around it."""
    last = None
    starts = re.finditer(r"^\{", text, re.MULTILINE)
    for start in (match.start() for match in deque(starts, MOST_JSON_STARTS)):
        if last is None or start >= last[2]:
            try:
                result, end = json.JSONDecoder().raw_decode(text, start)
            except (ValueError, RecursionError):
                continue
            last = result, start, end
    if last is None:
        return None
    result, start, end = last
    return result, (text[:start] + text[end:].lstrip()).strip()


def flatten_messages(result: dict[str, Any]) -> None:
    """From 2.19 on, a module gives these as objects, which the controller turns back into plain values."""

    def is_object(value: Any) -> bool:
        return (
            isinstance(value, dict) and "__ansible_type" in value and "event" in value
        )

    def deprecation(value: dict[str, Any]) -> dict[str, Any]:
        plugin = (value.get("deprecator") or {}).get("resolved_name") or ""
        when = "date" if value.get("date") else "version"
        return {
            "msg": message(value),
            "collection_name": ".".join(plugin.split(".")[:2]) or None,
            when: value.get(when),
        }

    for name, flatten in (("warnings", message), ("deprecations", deprecation)):
        if isinstance(result.get(name), list):
            result[name] = [
                flatten(one) if is_object(one) else one for one in result[name]
            ]
    # These are Ansible's words. The object repeats `msg`, with the module's secrets left in.
    if is_object(result.get("exception")):
        result["exception"] = "(traceback unavailable)"


def message(summary: dict[str, Any]) -> str:
    """The text of a warning, followed by that of its causes."""
    event = summary["event"]
    text, cause = str(event["msg"]), event.get("chain")
    why = message(cause) if cause and cause.get("follow") else ""
    return text if text.endswith(why) else f"{text.rstrip('. ')}: {why}"


def mask(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, dict):
        return {mask(name, secrets): mask(one, secrets) for name, one in value.items()}
    if isinstance(value, list):
        return [mask(one, secrets) for one in value]
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, MASK)
    elif type(value) in (int, float) and str(value) in secrets:
        return MASK
    return value


def fail(why: str) -> NoReturn:
    print(json.dumps({"failed": True, "msg": why}))
    sys.exit(1)


def main() -> None:
    verb, name = sys.argv[1:3]
    if verb == "find":
        print(json.dumps(find(name)))
        return
    place, no_log = json.loads(sys.argv[3]), "no_log" in sys.argv[4:]
    installation = Installation(place["package"], place["collections"])
    try:
        installation.load()
        if verb == "check":
            importlib.import_module("ansible.module_utils.basic")
            return
        fork_and_report(no_log)
        run(installation, place["module"], name.rpartition(".")[2], no_log)
    except (ImportError, LookupError, OSError, SyntaxError) as error:
        fail(f"cannot run {name} with {sys.executable}: {error!r}")


if __name__ == "__main__":
    main()
