"""What both commands share: options, plain output, and errors turned into exit codes."""

import atexit
import copy
import gc
import io
import json
import os
import pkgutil
import re
import shlex
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

from yolodata.core.errors import UsageError, YoloError
from yolodata.core.text import escape_control_characters

DEFAULT_MANIFEST = Path("manifest.parquet")
ManifestArgument = Annotated[Path, typer.Argument(metavar="[MANIFEST]", help="The manifest.")]
OutputOption = Annotated[Path | None, typer.Option("--output", "-o", help="Write a new manifest here instead.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]
StrictOption = Annotated[bool, typer.Option("--strict", help="Exit 1 on any problem, repaired ones too.")]
InputSizeOption = Annotated[int | None, typer.Option(metavar="PIXELS", help="The network's input size. [default: 416]")]
SeedOption = Annotated[
    int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="The same seed gives the same result.")
]


def make_app(description: str, command_package: ModuleType, first_commands: Sequence[str]) -> typer.Typer:
    """Build an app from the modules of `command_package`. `--help` lists `first_commands`, then the rest by name."""
    # Plain help appears in half the time of rich's.
    app = typer.Typer(
        help=description,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    @app.callback()
    def options(
        version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
    ) -> None:
        pass

    module_names = [module.name for module in pkgutil.iter_modules(command_package.__path__)]
    for name in dict.fromkeys([*first_commands, *module_names]):
        app.add_typer(import_module(f"{command_package.__name__}.{name}").app)
    return app


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("yolodata"))
        raise typer.Exit


def format_example(*lines: str) -> str:
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)


def run_app(app: typer.Typer) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    warnings.filterwarnings("ignore", module="PIL")  # The problem log reports unusual images.
    gc.set_threshold(100_000)  # Importing torch, or a large conversion, allocates millions of live objects.
    exit_codes: list[int] = []
    atexit.register(_exit_without_teardown, exit_codes)  # Registered before the libraries' handlers, so it runs last.
    try:
        _run_and_report_errors(_keep_requested_command(app))
    except SystemExit as stop:
        if isinstance(stop.code, int):
            exit_codes.append(stop.code)
        raise


def _keep_requested_command(app: typer.Typer) -> typer.Typer:
    """Return `app` without the parsers that the arguments do not need. Typer builds every parser that an app has."""
    commands = {
        command.name or command.callback.__name__: command
        for group in app.registered_groups
        for command in (group.typer_instance.registered_commands if group.typer_instance else ())
        if command.callback
    }
    arguments, selected = sys.argv[1:], copy.copy(app)
    selected.registered_groups, selected.registered_commands = [], []
    if arguments in (["--help"], ["-h"]):  # The list of commands shows only names and descriptions.
        for name, command in commands.items():
            selected.command(name, help=command.callback.__doc__)(lambda: None)
    elif arguments and arguments[0] in commands:
        selected.registered_commands.append(commands[arguments[0]])
    return selected if selected.registered_commands else app


def _run_and_report_errors(app: typer.Typer) -> None:
    try:
        app()
    except YoloError as error:
        print_stderr(f"Error: {_show_options(str(error), app)}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        print_stderr(f"Error: {prefix}{error.strerror or error}. Check the path, its permissions and the free space.")
        sys.exit(1)
    except MemoryError:
        print_stderr("Error: out of memory. Use a smaller input, --batch or --size.")
        sys.exit(1)


def _show_options(message: str, app: typer.Typer) -> str:
    """Replace the backticked Python parameter names in `message` with the running command's options."""
    command = getattr(typer.main.get_command(app), "commands", {}).get(sys.argv[1])
    options = {}
    for parameter in command.params if command else ():
        if (option := parameter.opts[0]).startswith("--"):
            options[parameter.name] = options[option[2:].replace("-", "_")] = option
    return re.sub(r"`(\w+)`", lambda match: options.get(match[1], match[0]), message)


def _exit_without_teardown(exit_codes: list[int]) -> None:
    """End the process after the libraries' exit handlers. Finalizing modules takes over a second with torch."""
    if exit_codes:
        for stream in (sys.stdout, sys.stderr):
            with suppress(BrokenPipeError):
                stream.flush()
        os._exit(exit_codes[0])


def print_stderr(message: str) -> None:
    print("\n".join(map(escape_control_characters, message.split("\n"))), file=sys.stderr)


def print_stdout(message: str) -> None:
    print(escape_control_characters(message))


def print_json(data: object) -> None:
    print(json.dumps(data))


def format_command(command: str, manifest_path: Path = DEFAULT_MANIFEST) -> str:
    """Append `manifest_path` to a suggested `command`, unless it is the default."""
    return command if manifest_path == DEFAULT_MANIFEST else f"{command} {quote_path(manifest_path)}"


def quote_path(path: Path) -> str:
    return f'"{path}"' if sys.platform == "win32" else shlex.quote(str(path))


def parse_name_list(values: list[str] | None) -> list[str] | None:
    """Parse an option given once as `a,b`, or repeated where a name contains a comma."""
    return [name.strip() for name in values[0].split(",")] if values and len(values) == 1 else values
