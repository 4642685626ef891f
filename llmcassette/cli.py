"""The `llmcassette` command."""

import argparse
import io
import math
import os
import re
import shutil
import signal
import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from . import tally
from .arguments import Arguments
from .assembly import Assembly
from .core.store import Snapshot
from .core.test_context import Run, TestContext
from .display import cassette_diff, markdown, review, transcript
from .display.word_diff import counted as _counted
from .display.word_diff import printable
from .errors import CassetteError
from .interop import check
from .interop.convert import FORMATS, Conversion
from .messages.recording import Recording
from .options import Options, checked, items_in
from .session_setup import Setup
from .storage import cassette_tree, file, git_commit, tree
from .storage.formats.reader import NotARecording
from .storage.location import Location, load

_COMMAND = TestContext(Run(is_command=True))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="llmcassette", description="Convert, read, check and serve cassettes of LLM calls.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: object, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(function.__name__.strip("_"), help=summary, description=summary)  # type: ignore[attr-defined]
        subparser.set_defaults(run=function)
        return subparser

    convert = command(_convert, "convert a cassette, or a tree of them, from or to another recorder's format")
    convert.add_argument("source")
    convert.add_argument("destination")
    convert.add_argument("--to", choices=FORMATS, default="llmcassette", help="the format to write")
    convert.add_argument("--split", action="store_true", help="write folder cassettes, with one file per recording")
    convert.add_argument("--normalize", action="store_true", help="take out ids, timestamps and idle headers")
    convert.add_argument("--dry-run", action="store_true", help="report, and write nothing")
    convert.add_argument("--force", action="store_true", help="overwrite destinations that exist")

    command(_show, "print a cassette, or a tree of them, as a transcript").add_argument("path")

    diff = command(_diff, "show the words that changed; exit with 0 if none did, 1 if some did, 2 on trouble")
    diff.add_argument("a", nargs="?", help="the old cassette or tree; with --git, the path to compare (default: .)")
    diff.add_argument("b", nargs="?", help="the new cassette or tree")
    diff.add_argument("--git", metavar="REF", help="compare the working tree with this commit")
    diff.add_argument("--markdown", action="store_true", help="write a comment for a pull request")
    diff.add_argument("--answers", action="store_true", help="leave the prompts out")

    checker = command(_check, "find invalid files, secrets and stale previews")
    checker.add_argument("paths", nargs="+", metavar="path")
    checker.add_argument("--fix", action="store_true", help="scrub secrets and renew previews")

    serve = command(_serve, "replay cassettes over HTTP")
    serve.add_argument("paths", nargs="+", metavar="path")
    serve.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    serve.add_argument("--port", type=int, default=0, help="default: 0, which picks a free one")
    serve.add_argument("--chunk-delay", type=float, default=0.0, metavar="S", help="seconds between chunks")
    serve.add_argument("--upstream", metavar="URL", help="the server to record from; without it, none is ever called")

    run = command(_run, "run a command, and record or replay its calls")
    run.usage = "%(prog)s CASSETTE [--record-mode M] [--ignore X] -- COMMAND..."
    run.add_argument("cassette")
    for each in (serve, run):
        each.add_argument("--record-mode", metavar="M")
        each.add_argument("--record-websockets", action="store_true", help="those of other APIs too")
        each.add_argument(
            "--ignore", action="append", default=[], metavar="X", help="a dotted path, DATE or re:PATTERN"
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    end = words.index("--") if words[:1] == ["run"] and "--" in words else len(words)
    arguments = _parser().parse_args(
        words[:end], argparse.Namespace(command=words[end + 1 :]) if words[:1] == ["run"] else None
    )
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except CassetteError as error:
        _complain(str(error))
        return 2 if arguments.run is _diff else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _complain(message: str) -> None:
    print(f"llmcassette: {printable(message)}".replace("\n", "\\n"), file=sys.stderr)


def _has_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _print(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)


def _progress(done: int, total: int, path: str) -> None:
    if sys.stderr.isatty():
        line = f"[{done + 1}/{total}] {printable(os.path.basename(path))}"
        print(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr, flush=True)


def _convert(given: argparse.Namespace) -> int:
    conversion = Conversion(**{name: value for name, value in vars(given).items() if name != "run"})
    report = conversion.run(_progress)
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    if given.dry_run:
        _print(printable(f"{source} -> {destination}") for source, destination in report.converted)
    _print(printable(f"skipped {cause}") for cause in report.skipped)
    for cause in (*(f"warning: {each}" for each in report.warnings), *report.failed):
        _complain(cause)
    print(
        f"{'Would convert' if given.dry_run else 'Converted'} {_counted(len(report.converted), 'cassette')} "
        f"({_counted(report.recordings, 'recording')}); {_counted(report.secrets, 'secret')} removed; "
        f"{len(report.skipped):,} skipped; {len(report.failed):,} failed."
    )
    return 1 if report.failed else 0


def _show(given: argparse.Namespace) -> int:
    cassettes, unreadable = cassette_tree.read(given.path)
    if not (cassettes or unreadable) and os.path.isdir(given.path):
        raise CassetteError(f"{given.path}: there are no recordings to show")
    _print(transcript.tree_lines(cassettes, colour=_has_colour()))
    for cause in unreadable.values():
        _complain(cause)
    return int(bool(unreadable))


def _diff(given: argparse.Namespace) -> int:
    if (given.git is None) == (given.b is None):
        raise CassetteError("diff takes two paths, or --git REF and at most one (see --help)")
    if given.git is None:
        old, new = cassette_tree.read(given.a), cassette_tree.read(given.b)
        sides = f"{given.a} or {given.b}"
    else:
        old, new = git_commit.committed_and_working(given.git, given.a or ".")
        sides = f"{given.a or 'this folder'}, at {given.git} or now"
    if not any((*old, *new)):
        raise CassetteError(f"nothing to compare: there are no recordings in {sides}")
    style = cassette_diff.Style(prompts=not given.answers, colour=_has_colour())
    if given.markdown:
        style = style._replace(colour=False, limit=markdown.LONGEST_QUOTE)
    found = review.review(old, new, style)
    _print(markdown.comment(found).splitlines() if given.markdown else review.lines(found))
    for cause in found.problems:
        _complain(cause)
    return 2 if found.problems else int(bool(found.sections))


def _check(given: argparse.Namespace) -> int:
    checked_files, found = 0, []
    for root in given.paths:
        for findings in check.findings_by_file(root, fix=given.fix):
            _print(printable(each.message) + " (fixed)" * each.fixed for each in findings)
            checked_files += not any(each.is_unread for each in findings)
            found += findings
    fixed, unread = sum(each.fixed for each in found), sum(each.is_unread for each in found)
    left = sum(not each.fixed and not each.is_warning for each in found)
    more = f", {fixed:,} fixed" * bool(fixed) + f"; {unread:,} not read" * bool(unread)
    print(f"Checked {_counted(checked_files, 'file')}: {_counted(left, 'problem')}{more}.")
    return 1 if left else 0


def _served(root: str) -> list[Recording]:
    if not os.path.isdir(root):
        return load(root)
    recordings: list[Recording] = []
    for path in tree.files_under(root):
        with suppress(NotARecording):
            recordings += file.read(path).recordings
    return recordings


def _options(given: argparse.Namespace, **more: Any) -> dict[str, Any]:
    try:
        ignore = [item for each in given.ignore for item in items_in(each)]
    except re.error as error:
        raise CassetteError(f"--ignore: {error}") from None
    more["record_websockets"] = given.record_websockets or None
    return checked({"record_mode": given.record_mode, "ignore": ignore, **more})


def _to_serve(given: argparse.Namespace) -> Assembly:
    if not 0 <= given.chunk_delay < math.inf:
        raise CassetteError("--chunk-delay must be a number of seconds, 0 or more")
    options, name = _options(given, chunk_delay=given.chunk_delay, allow_playback_repeats=True), ", ".join(given.paths)
    if given.upstream:
        if len(given.paths) > 1 or not re.fullmatch(r"https?://[^/?#@]+[^?#]*", given.upstream):
            raise CassetteError(
                "--upstream takes an http or https URL without a query, and one cassette to record into"
            )
        # The upstream may be a gateway, and another on the next run.
        options |= {"match_on": ("method", "site", "path", "query", "body", "argument_headers")}
        assembly = Arguments(given.paths[0], options).assembled(_COMMAND)
        assembly.session.saves_each_call = True
        return assembly
    if options.get("record_mode", "none") != "none":
        raise CassetteError(f"--record-mode {given.record_mode} needs --upstream, the server to record from")
    recordings = [recording for root in given.paths for recording in _served(root)]
    if not recordings:
        raise CassetteError(f"{name}: there are no recordings to serve")
    # Every client names us as its host, so hosts cannot count.
    options |= {"match_on": ("method", "path", "query", "body", "argument_headers"), "record_websockets": True}
    setup = Setup(
        options=Options(**options),
        mode="none",
        test=_COMMAND,
        location=Location(name, is_folder=True),
        loaded=Snapshot(recordings),
        own_remedy="The server only replays: record this call, or start it with --record-mode and --upstream.",
    )
    return Assembly(setup)


def _serve(given: argparse.Namespace) -> int:
    from .transports.processes.serve import Serve

    assembly = _to_serve(given)
    try:
        server = Serve(assembly.for_transports(), given.host, given.port, given.upstream)
    except (OSError, OverflowError, TypeError, ValueError) as error:
        raise CassetteError(f"cannot listen on {given.host}, port {given.port}: {error}") from None

    def forget() -> None:
        """These would grow for as long as we run. One failure is enough to mark the run as failed."""
        assembly.source.replayed.clear()
        del assembly.problems.failures[1:]

    if assembly.verify:
        assembly.verify.on_finding = server.log
    else:
        server.on_request = forget
    with server, suppress(KeyboardInterrupt):
        if given.upstream:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(f"Serving {_counted(len(assembly.setup.loaded.recordings), 'recording')} at {server.url}", flush=True)
        if not server.is_private:
            _complain("this is not a loopback address: anyone who can reach it can read the recordings")
        server.serve_forever()
    assembly.close(succeeded=True)
    return _concluded(assembly, 0) if assembly.verify else 0


def _run(given: argparse.Namespace) -> int:
    from .block import Block
    from .transports.processes import child_command
    from .transports.processes.proxy import proxy_of

    if not given.command:
        raise CassetteError("run needs a command, after --")
    warnings.showwarning = lambda message, *_, **__: print(printable(str(message)), file=sys.stderr)
    assembly, status = Arguments(given.cassette, _options(given)).assembled(_COMMAND), 1
    block = Block(assembly)
    try:
        status = child_command.run(given.command, proxy_of(block.cassette).env())
    finally:
        block.close(failed=bool(status or assembly.problems.failures))
    return _concluded(assembly, status)


def _concluded(assembly: Assembly, status: int) -> int:
    for failure in dict.fromkeys(map(str, assembly.problems.failures)):
        print(f"llmcassette: {printable(failure)}", file=sys.stderr)
    for line in tally.lines([tally.of(assembly)]):
        _complain(line)
    return 1 if assembly.problems.failures else status
