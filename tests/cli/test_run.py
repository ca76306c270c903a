import os
import signal
import subprocess
import sys

RUN = [sys.executable, "-m", "softwarp", "run"]


def run(*words, **options):
    return subprocess.run([*RUN, *words], capture_output=True, text=True, **options)


def test_passes_on_arguments_streams_and_status():
    script = 'cat; printf "[%s]" "$@" >&2; exit 7'
    result = run("sh", "-c", script, "sh", "--help", "a b", "", "$HOME", input="typed")
    assert (result.returncode, result.stdout) == (7, "typed")
    assert result.stderr == "[--help][a b][][$HOME]"


def test_dies_of_the_programs_signal():
    assert run("sh", "-c", "kill -SEGV $$").returncode == -signal.SIGSEGV


def test_forwards_signals():
    script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done"
    with subprocess.Popen([*RUN, "sh", "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(60) == 9


def test_missing_program():
    result = run("no-such-program")
    assert result.returncode == 127
    assert "cannot run no-such-program" in result.stderr


def test_notes_are_shown_only_after_a_failure():
    script = 'echo hint >> "$SOFTWARP_NOTES"; echo hint >> "$SOFTWARP_NOTES"; exit $0'
    assert [run("sh", "-c", script, status).stderr for status in "01"] == ["", "softwarp: hint\n"]


def test_keeps_the_users_library_path():
    result = run("sh", "-c", "echo $LD_LIBRARY_PATH", env={**os.environ, "LD_LIBRARY_PATH": "/x"})
    assert result.stdout.endswith("/abi/lib:/x\n")
