"""Runs `python -m MODULE` in a fork of an interpreter that has already imported what it needs.

Each run is a process of its own that ends as any other does, and the parent runs nothing, so no run sees another's
state. A test of what is imported when, or of an interpreter's start, needs `helpers.python` instead.
"""

import faulthandler
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress

CHILD_SITE = os.path.join(os.path.dirname(__file__), "child_site")
_FIRST_ENVIRONMENT = dict(os.environ)
_parents = {}
_runs = Counter()  # by test


def run(module, *arguments, **options):
    """Like `subprocess.run` with captured text."""
    with started(module, *arguments, **options) as done:
        pass
    return done


@contextmanager
def started(module, *arguments, preload, timeout, cwd=".", env=os.environ):
    """Gives a `CompletedProcess` that has a `pid` at once, and the rest once the block's end has waited for it.

    Its `files` hold the output and the errors so far. Those of the modules in `preload` that exist come imported.
    """
    parent, done = _parent(preload), subprocess.CompletedProcess([module, *map(str, arguments)], None)
    with (
        tempfile.NamedTemporaryFile("r", encoding="utf-8") as out,
        tempfile.NamedTemporaryFile("r", encoding="utf-8") as err,
    ):
        done.pid = _ask(parent, [done.args, os.path.abspath(cwd), dict(env), out.name, err.name, timeout])
        done.files = out.name, err.name
        try:
            yield done
        except BaseException:
            os.kill(done.pid, signal.SIGKILL)
            raise
        finally:
            done.returncode, done.stdout, done.stderr = _ask(parent, done.pid), out.read(), err.read()
    if done.returncode == -signal.SIGALRM:
        raise TimeoutError(f"{done.args} did not end within {timeout} s:\n{done.stdout}\n{done.stderr}")


def stop():
    while _parents:
        with _parents.popitem()[1] as parent:
            parent.kill()


def _parent(preload):
    """Forks share a hash seed, which would hide a replay that depends on it. So a test's runs take turns on two."""
    _runs[test := os.environ.get("PYTEST_CURRENT_TEST")] += 1
    if (key := (preload, _runs[test] % 2)) not in _parents:
        paths = os.pathsep.join(filter(None, [CHILD_SITE, _FIRST_ENVIRONMENT.get("PYTHONPATH")]))
        environment = _FIRST_ENVIRONMENT | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPATH": paths}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        _parents[key] = subprocess.Popen([sys.executable, __file__, *preload], env=environment, **pipes)
    return _parents[key]


def _ask(parent, request):
    print(json.dumps(request), file=parent.stdin, flush=True)
    return int(parent.stdout.readline())


def _import(names):
    gc.disable()
    for name in names:
        with suppress(ModuleNotFoundError):
            importlib.import_module(name)
    # pytest must import its plugins itself. Ours leaves behind its libraries and, in the cache of `re`, its patterns.
    if "pytest" in names:
        for name in [name for name in sys.modules if name.partition(".")[0] == "llmcassette"]:
            del sys.modules[name]
    gc.freeze()
    gc.enable()


def _become(argv, cwd, environment, out, err, timeout):
    for descriptor, (file, mode) in enumerate([(os.devnull, "rb"), (out, "wb"), (err, "wb")]):
        with open(file, mode) as opened:
            os.dup2(opened.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    sys.argv, tempfile.tempdir = argv, None
    sys.path.insert(0, cwd)
    faulthandler.register(signal.SIGALRM, file=2, chain=True)  # a run that hangs shows where
    signal.alarm(timeout)
    runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
    sys.exit()


if __name__ == "__main__":
    del sys.path[0]  # the folder of our tests
    _import(sys.argv[1:])
    for request in map(json.loads, sys.stdin):
        if isinstance(request, int):
            print(os.waitstatus_to_exitcode(os.waitpid(request, 0)[1]), flush=True)
        else:
            print(os.fork() or _become(*request), flush=True)
