"""Follows pages of the manual as a reader would, from top to bottom, in a scratch checkout.

What a fenced block means depends on its language:

    sh              Commands. Their variables and working folder pass to later blocks.
    python, matlab  A whole program.
    cpp             Statements. All of a page's make one program, which runs after the last block.
    text            All that the block before it prints on a terminal. "..." stands for any text.

A comment directly above a block changes that:

    <!-- file: NAME -->    Saves the block under that name.
    <!-- daemon -->        Starts it in another terminal, after Ctrl-C to the one that was there.
    <!-- message -->       Each of its lines is part of what the page's setup printed.
    <!-- not run: WHY -->  Skips it.

A page's setup is the script of its name in setup/. It runs first, and makes the files that the page
takes for granted, or provokes the messages that it quotes.
"""

import contextlib
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import termios
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = Path(os.environ.get("GEMM_BIN", ROOT / "build" / "bin")).resolve().parent
PAGES = [
    "README.md",
    "docs/blas.md",
    "docs/cpp.md",
    "docs/jobs.md",
    "docs/matlab.md",
    "docs/numerics.md",
    "docs/recipes.md",
    "docs/troubleshooting.md",
    "docs/tutorial.md",
]
INTERPRETERS = {
    "python": ("block.py", "python3 block.py"),
    "matlab": ("block.m", "octave --no-init-file --no-history --quiet block.m"),
}


@dataclass
class Block:
    where: str
    language: str
    code: str
    mark: str
    argument: str


def blocks_of(text, name):
    comment = ""
    for token in MarkdownIt("commonmark").parse(text):
        if token.type in ("fence", "code_block"):
            mark, _, argument = comment.partition(": ")
            yield Block(f"{name}:{token.map[0] + 1}", token.info, token.content, mark, argument)
        found = token.type == "html_block" and re.fullmatch(r"<!-- (.*) -->\s*", token.content)
        comment = found[1] if found else ""


def pattern_of(shown):
    return ".*".join(re.escape(part) for part in shown.strip("\n").split("..."))


def read_to_the_end(screen):
    raw = b""
    with contextlib.suppress(OSError):  # Linux ends a terminal's output with EIO.
        while more := os.read(screen, 65536):
            raw += more
    os.close(screen)
    return raw


def on_screen(raw):
    """What stays on a terminal: progress bars have been overwritten."""
    lines = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", raw).split("\r\n")
    return "\n".join(line.split("\r")[-1].rstrip() for line in lines).strip("\n")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Reader:
    """A user with a new home folder, no GPU, and a checkout that has been built."""

    def __init__(self, home):
        self.home = home
        self.port = free_port()
        self.processes = []
        self.daemon = None

        checkout = home / "checkout"
        shutil.copytree(ROOT / "examples", checkout / "examples")
        (checkout / "build").symlink_to(BUILD)
        (checkout / "scripts").mkdir()
        shutil.copy(ROOT / "scripts/run.sh", checkout / "scripts")
        # These two have made the build, and are running this test.
        for name in ("build.sh", "test.sh"):
            Path(shutil.copy(ROOT / "scripts" / name, checkout / "scripts")).write_text("#!/bin/sh")

        self.env = {name: os.environ[name] for name in {"LD_LIBRARY_PATH"} & set(os.environ)} | {
            "CUDA_VISIBLE_DEVICES": "",
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PWD": str(checkout),
            "PYTHONPATH": str(BUILD / "python"),
            "TERM": "xterm",
            "TMPDIR": str(home),
            "XDG_RUNTIME_DIR": str(home),
        }

    def localized(self, text):
        """Moves the manual's port to a free one, and keeps daemons on loopback."""
        return re.sub(r"\b50051\b", str(self.port), text).replace("0.0.0.0", "127.0.0.1")

    def start(self, commands, **streams):
        # timeout ends the whole process group, even if this process is killed first.
        process = subprocess.Popen(
            ["timeout", "-s", "KILL", "250", "bash", "-aeuo", "pipefail", "-c", commands],
            cwd=self.env["PWD"],
            env=self.env,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            **streams,
        )
        self.processes.append(process)
        return process

    def shell(self, commands, where):
        screen, terminal = pty.openpty()
        termios.tcsetwinsize(terminal, (50, 200))
        state = self.home / "variables"
        process = self.start(f"{commands}\nenv -0 >{state}", stdout=terminal, stderr=terminal)
        os.close(terminal)
        with ThreadPoolExecutor() as pool:
            raw = pool.submit(read_to_the_end, screen)
            try:
                os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            finally:  # Nothing that the commands left in the background may outlast them.
                os.killpg(process.pid, signal.SIGKILL)
        output = on_screen(raw.result().decode(errors="replace"))
        assert process.wait() == 0, f"{where} failed:\n{output}"
        self.env = dict(pair.split("=", 1) for pair in state.read_text().split("\0") if pair)
        return output

    def start_daemon(self, commands, where):
        if self.daemon:
            os.killpg(self.daemon.pid, signal.SIGINT)
            self.daemon.communicate()
        self.daemon = self.start(commands, stderr=subprocess.PIPE, text=True)
        log = ""
        while "listening on" not in log:
            line = self.daemon.stderr.readline()
            assert line, f"{where} failed:\n{log}"
            log += line
        return log

    def save(self, name, text):
        Path(self.env["PWD"], name).write_text(text)

    def run_cpp(self, blocks):
        # Each block opens a scope, so it sees the names of earlier ones and may use them again.
        lines = [line for block in blocks for line in ["{", *block.code.splitlines()]]
        includes = [line for line in lines if line.startswith("#include")]
        body = [line for line in lines if line not in includes]
        self.save("page.cc", "\n".join([*includes, "int main() {", *body, "}" * len(blocks), "}"]))
        self.shell(
            f"c++ -std=c++20 page.cc -o page -I'{ROOT}/client/include' -I'{ROOT}/common/include' "
            f"-L'{BUILD}/lib' -Wl,-rpath,'{BUILD}/lib' -lgemm_client\n./page",
            f"the C++ from {blocks[0].where} on",
        )

    def follow(self, text, name, setup=""):
        provoked = self.shell(self.localized(setup), f"the setup of {name}")
        blocks = list(blocks_of(self.localized(text), name))
        assert blocks, f"{name} has no code"
        output, statements = None, []
        for block in blocks:
            printed, output = output, None
            match block.mark, block.language:
                case "not run", _ if block.argument:
                    pass
                case "file", _:
                    self.save(block.argument, block.code)
                case "daemon", "sh":
                    output = self.start_daemon(block.code, block.where)
                case "message", "text":
                    for line in block.code.splitlines():
                        assert re.search(pattern_of(line), provoked), (
                            f"{block.where} quotes {line!r}, which is not in:\n{provoked}"
                        )
                case "", "sh":
                    output = self.shell(block.code, block.where)
                case "", language if language in INTERPRETERS:
                    file, command = INTERPRETERS[language]
                    self.save(file, block.code)
                    output = self.shell(command, block.where)
                case "", "cpp":
                    statements.append(block)
                case "", "text" if printed is not None:
                    assert re.fullmatch(pattern_of(block.code), printed, re.DOTALL), (
                        f"{block.where} shows:\n{block.code}but the output is:\n{printed}"
                    )
                case _:
                    raise AssertionError(f"{block.where} can't be run, and has no mark to say why")
        if statements:
            self.run_cpp(statements)

    def leave(self):
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.communicate()


@pytest.fixture
def reader():
    # pytest's own folders are too long for a socket's path.
    with tempfile.TemporaryDirectory() as home:
        reader = Reader(Path(home))
        yield reader
        reader.leave()


@pytest.mark.parametrize("page", PAGES)
def test_the_page_works_as_written(reader, page):
    if page not in ("README.md", "docs/tutorial.md"):  # The others take gemmd to be installed.
        reader.env["PATH"] = f"{BUILD}/bin:{reader.env['PATH']}"
    setup = HERE / "setup" / f"{Path(page).stem}.sh"
    reader.follow((ROOT / page).read_text(), page, setup.read_text() if setup.exists() else "")


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("```sh\nbuild/bin/gemm-client multiply no.csv no.csv\ntrue\n```", "page:1 failed"),
        ("```sh\nbuild/bin/gemmd &\nfalse\n```", "page:1 failed"),
        ("```sh\necho 58 64\n```\n```text\n58\n```", "page:4 shows"),
        ("```python\nimport gemm_client\ngemm_client.Klient()\n```", "no attribute 'Klient'"),
        ("```cpp\nreturn 1;\n```", "from page:1 on failed"),
        ("<!-- daemon -->\n```sh\nbuild/bin/gemmd --no-such-flag\n```", "page:2 failed"),
        ("<!-- message -->\n```text\nnever printed\n```", "page:2 quotes"),
        ("<!-- not run -->\n```sh\ntrue\n```", "no mark"),
        ("```bash\ntrue\n```", "no mark"),
        ("```text\n58\n```", "no mark"),
        ("Only words.", "no code"),
    ],
)
def test_a_wrong_page_fails(reader, page, complaint):
    with pytest.raises(AssertionError, match=complaint):
        reader.follow(page, "page")
