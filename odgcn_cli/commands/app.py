"""The `odgcn` program: its commands, and how their errors reach the user."""

import io
import logging
import os
import sys
from typing import Annotated

import typer

from odgcn_cli.commands import compare, demo, detect, evaluate, explain, graph, hkrm, refine, train
from odgcn_cli.errors import InputError
from odgcn_cli.runtime.outputs import guarding_inputs
from odgcn_cli.runtime.provenance import running, version

app = typer.Typer(
    help="Make any object detector more accurate without retraining it. Start with `odgcn demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("demo")(demo.run)
app.command("train")(train.run)
app.command("refine")(refine.run)
app.command("eval")(evaluate.run)
app.command("compare")(compare.run)
app.command("detect")(detect.run)
app.command("explain")(explain.run)
app.add_typer(graph.app, name="graph")
app.add_typer(hkrm.app, name="hkrm")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"odgcn {version()}")
        raise typer.Exit


@app.callback()
def _program(
    show_version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Holds the options that come before a command."""


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        kind = "warning" if record.levelno >= logging.WARNING else "note"
        print(f"{kind}: {record.getMessage()}", file=sys.stderr)


def main(args: list[str] | None = None) -> None:
    # Work is spread over our own threads, and numpy's and scipy's would spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # what Apple's GPU lacks runs on the CPU
    log = logging.getLogger("odgcn_cli")
    log.handlers, log.propagate = [_Stderr()], False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack the letters of a class name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with guarding_inputs(), running(sys.argv[1:] if args is None else args):
            app(args, prog_name="odgcn")
    except (InputError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        _fail(error, status=2)
    except OSError as error:  # a full disk, for one: no fault of the input, and no bug either
        _fail(error, status=1)
    except MemoryError:
        _fail(MemoryError("There is not enough memory for this input."), status=1)


def _fail(error: Exception, status: int) -> None:
    named = isinstance(error, OSError) and error.filename
    message = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and named else str(error)
    print("error:", " ".join(message.splitlines()), file=sys.stderr)
    sys.exit(status)
