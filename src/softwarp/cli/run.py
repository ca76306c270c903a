"""softwarp run"""

import ctypes
import os
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress

import click

from softwarp.abi import environment

_FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGWINCH,
}
_PR_SET_PDEATHSIG = 1


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(program: str, arguments: Sequence[str]) -> None:
    """Run an unchanged GPU program on the software GPU."""
    with tempfile.NamedTemporaryFile("r", encoding="utf-8", prefix="softwarp-") as notes:
        variables = {**os.environ, **environment.variables(), "SOFTWARP_NOTES": notes.name}
        status = _supervise([program, *arguments], variables)
        if status:
            for line in dict.fromkeys(notes):
                click.echo(f"softwarp: {line}", err=True, nl=False)
    _exit_like(status)


def _supervise(words: Sequence[str], variables: Mapping[str, str]) -> int:
    """Run the program and pass signals on to it. A negative result is the signal that ended it."""
    awaited = {*_FORWARDED, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)

    def prepare_child() -> None:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        child = subprocess.Popen(words, env=variables, close_fds=False, preexec_fn=prepare_child)
    except OSError as error:
        hint = f"; write ./{words[0]}" if "/" not in words[0] and os.path.isfile(words[0]) else ""
        click.echo(f"softwarp: error: cannot run {words[0]}: {error.strerror}{hint}", err=True)
        return 127 if isinstance(error, FileNotFoundError) else 126
    while child.poll() is None:
        received = signal.sigwaitinfo(awaited)
        # A signal with no sender is from the terminal, which has sent it to the child too.
        if received.si_signo != signal.SIGCHLD and received.si_pid:
            child.send_signal(received.si_signo)
    return child.returncode


def _exit_like(status: int) -> None:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    sys.exit(status)
