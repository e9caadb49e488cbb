"""What a worker takes over from the driver, so that code and paths mean the same on both."""

import dataclasses
import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
import tempfile
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

# A node that has any variable of one group keeps its own, since half of each login is no login.
_LOGINS = (
    (
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AWS_PROFILE",
        "AWS_ROLE_ARN",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    ),
    ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"),
)
# These name files or folders, so they are of use only to a node that has them.
_PATHS = (
    "AWS_CA_BUNDLE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "HF_HOME",
    "HF_HUB_CACHE",
    "CODECLAB_CACHE",
)
# The driver's role or container is its own: its token's file and address are on that machine.
_OF_ONE_MACHINE = ("AWS_ROLE_", "AWS_WEB_IDENTITY_", "AWS_CONTAINER_")
_SETTINGS = (
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
    "AWS_REGION",
    "AZURE_STORAGE_",
    "GCSFS_",
    "GOOGLE_CLOUD_PROJECT",
    "HF_ENDPOINT",
    "HF_HUB_",
    "STORAGE_EMULATOR_HOST",
)
# These change what JAX computes, so a worker has the driver's values, or like the driver none.
_ARITHMETIC = (
    "JAX_DEFAULT_MATMUL_PRECISION",
    "JAX_DEFAULT_PRNG_IMPL",
    "JAX_DISABLE_MOST_OPTIMIZATIONS",
    "JAX_ENABLE_X64",
    "JAX_THREEFRY_PARTITIONABLE",
)
_INSTALLED = {"site-packages", "dist-packages"}

_repeated: dict[str, Callable[[], object]] = {}


def repeat_on_workers(name: str, step: Callable[[], object]) -> None:
    """Have every later worker call `step` before its work, as to register a model there.

    A step replaces an earlier one of the same `name`.
    """
    _repeated.pop(name, None)
    _repeated[name] = step


def repeated_steps() -> list[Callable[[], object]]:
    return list(_repeated.values())


class Source(NamedTuple):
    """A Python file of the user's, as the driver has it."""

    path: str
    text: bytes


@dataclasses.dataclass(frozen=True, repr=False)  # no repr, since it holds secrets
class Context:
    folder: str  # the working folder
    import_path: Sequence[str]
    modules: Mapping[str, Source]
    variables: Mapping[str, str]
    stores: Mapping[str, Mapping[str, object]]  # fsspec's settings, by protocol

    @classmethod
    def of_driver(cls, modules: Mapping[str, Source]) -> Self:
        """`modules` are sent besides, or in place of, those that the driver has imported."""
        import fsspec.config

        names = (*_SETTINGS, *_PATHS, *_ARITHMETIC, *(name for group in _LOGINS for name in group))
        return cls(
            folder=os.getcwd(),
            import_path=[os.path.abspath(entry) for entry in sys.path if _is_users(entry)],
            modules={**_users_modules(), **modules},
            variables={
                name: value
                for name, value in os.environ.items()
                if name.startswith(names) and not name.startswith(_OF_ONE_MACHINE)
            },
            stores=dict(fsspec.config.conf),
        )

    def adopt(self) -> None:
        """In a worker, once, before any code of the user's runs."""
        self._adopt_folder()
        self._adopt_variables()
        sys.path += [entry for entry in self.import_path if entry not in sys.path]
        sys.meta_path.insert(0, _DriversModules(self.modules))

        import fsspec.config

        for protocol, settings in self.stores.items():
            fsspec.config.conf.setdefault(protocol, dict(settings))

    def _adopt_folder(self) -> None:
        try:
            os.chdir(self.folder)
        except OSError:
            # Absolute paths and URLs still work. A relative path must fail, not find another file.
            empty = Path(tempfile.gettempdir(), f"codeclab-no-working-folder-{os.getuid()}")
            empty.mkdir(mode=0o500, exist_ok=True)
            os.chdir(empty)

    def _adopt_variables(self) -> None:
        for name in _ARITHMETIC:
            os.environ.pop(name, None)
        own = {name for name, value in os.environ.items() if value}
        own.update(*(group for group in _LOGINS if own.intersection(group)))
        for name, value in self.variables.items():
            if name not in own and (name not in _PATHS or os.path.exists(value)):
                os.environ[name] = value
        # A profile is only a name in a file, and botocore fails on one that it cannot find.
        files = (Path.home() / ".aws", *map(os.environ.get, _PATHS[1:3]))
        if "AWS_PROFILE" not in own and not any(file and os.path.exists(file) for file in files):
            os.environ.pop("AWS_PROFILE", None)


def _is_users(path: str) -> bool:
    """Whether it lies outside Python itself and its installed packages."""
    absolute = Path(path).absolute()
    standard_library = Path(os.__file__).parent
    return _INSTALLED.isdisjoint(absolute.parts) and not absolute.is_relative_to(standard_library)


def _users_modules() -> dict[str, Source]:
    found = {}
    for name, module in list(sys.modules.items()):
        # Not getattr, which would make a lazy module load.
        file = vars(module).get("__file__") if isinstance(module, types.ModuleType) else None
        is_other = name.partition(".")[0] not in ("__main__", "__mp_main__", "codeclab")
        is_source = isinstance(file, str) and file.endswith(".py")
        if file and is_other and is_source and _is_users(file) and os.path.isfile(file):
            found[name] = Source(file, Path(file).read_bytes())
    return found


class _DriversModules(importlib.abc.MetaPathFinder):
    """Imports the user's modules from the driver's text.

    So a node needs no copy of them, and neither an older copy nor a later edit changes a result.
    """

    def __init__(self, modules: Mapping[str, Source]) -> None:
        self._modules = modules
        self._packages = {name.rpartition(".")[0] for name in modules}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        if source := self._modules.get(name):
            loader = _TextLoader(name, source)
            return importlib.util.spec_from_file_location(name, source.path, loader=loader)
        if name in self._packages and not importlib.machinery.PathFinder.find_spec(name, path):
            # A folder of modules with no __init__.py, which this node does not have.
            return importlib.machinery.ModuleSpec(name, None, is_package=True)
        return None


class _TextLoader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, source: Source) -> None:
        super().__init__(name, source.path)
        self._text = source.text

    def get_code(self, fullname: str) -> types.CodeType:
        return compile(self._text, self.path, "exec", dont_inherit=True)
