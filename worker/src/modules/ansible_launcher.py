"""Finds and runs one module of the host's own Ansible installation, with no controller.

    find NAME         prints where the module is, or the names that exist
    run NAME PLACE    runs the module that `find` placed, on the arguments that are on standard input

`run` is in the host's system Python, so this keeps to what Python 3.8 has.
"""

from __future__ import annotations

import importlib.util
import io
import json
import os
import runpy
import shutil
import sys
from pathlib import Path
from typing import Any, NoReturn

BUILTIN = "ansible.builtin"
PACKAGE_MANAGERS = {
    "apt-get": "apt",
    "dnf": "dnf",
    "yum": "dnf",
    "zypper": "community.general.zypper",
    "apk": "community.general.apk",
    "pacman": "community.general.pacman",
}
# Half of each of these is a plugin on the controller.
NEED_A_CONTROLLER = {"copy", "assemble", "async_wrapper", "async_status"}
NOT_FOR_SYSTEMD = ("pattern", "runlevel", "sleep", "arguments", "args")
MOST_REDIRECTS = 10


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
        for _ in range(MOST_REDIRECTS):
            collection, _, short = name.replace("ansible.legacy.", "").rpartition(".")
            collection = collection or BUILTIN
            folders = self.folders(collection)
            if folders is None:
                raise LookupError(f"the collection {collection} is not installed")
            if (collection, short) == (BUILTIN, "package"):
                name = package_manager()
                continue
            if (collection, short) == (BUILTIN, "dnf") and uses_dnf5():
                short = "dnf5"
            file = folders[0] / f"{short}.py"
            if file.is_file() and collection != BUILTIN:
                return f"ansible_collections.{collection}.plugins.modules.{short}"
            if file.is_file() and runs_alone(file):
                return f"ansible.modules.{short}"
            if file.is_file():
                raise LookupError("it needs Ansible's controller")
            name = redirect(folders[1], short)
        raise LookupError("its redirects go in a circle")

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


def uses_dnf5() -> bool:
    return os.path.realpath("/usr/bin/dnf").endswith("dnf5")


def redirect(runtime: Path, name: str) -> str:
    routes: dict[str, Any] = {}
    if runtime.is_file():
        yaml = importlib.import_module("yaml")
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        routing = yaml.load(runtime.read_bytes(), loader).get("plugin_routing") or {}
        # Some modules, such as yum, are redirected only as actions.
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


def run(place: dict[str, Any]) -> None:
    installation = Installation(place["package"], place["collections"])
    module, args = place["module"], json.load(sys.stdin)
    installation.load()
    if module == "ansible.modules.service":
        module = installation.resolve(choose_service(args))
    elif place["asked"] == "package" and args.get("use", "auto") != "auto":
        module = installation.resolve(args.pop("use"))
    elif place["asked"] == "package":
        args.pop("use", None)
    elif module.startswith("ansible.modules.dnf"):
        args.pop("use_backend", None)
    args["_ansible_module_name"] = place["asked"]
    request = json.dumps({"ANSIBLE_MODULE_ARGS": args}).encode()
    sys.argv, sys.stdin = [module], io.TextIOWrapper(io.BytesIO(request))
    # A module that needs another Python, as apt does for python3-apt, starts it from these.
    restart = {"_module_fqn": module, "_modlib_path": str(installation.package.parent)}
    runpy.run_module(module, init_globals=restart, run_name="__main__", alter_sys=True)


def fail(message: str) -> NoReturn:
    print(json.dumps({"failed": True, "msg": message}))
    sys.exit(1)


def main() -> None:
    verb, name = sys.argv[1:3]
    if verb == "find":
        print(json.dumps(find(name)))
        return
    try:
        run({**json.loads(sys.argv[3]), "asked": name.rpartition(".")[2]})
    except (ImportError, LookupError, OSError, SyntaxError) as error:
        fail(f"cannot run {name} with {sys.executable}: {error!r}")


if __name__ == "__main__":
    main()
