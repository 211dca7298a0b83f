"""Test hosts: network, UTS, mount and PID namespaces with a private /tmp and no default route."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

import distmcmc

# PID 1 of a host. Killing it kills all the host's processes, and it exits with the test process.
_INIT_SCRIPT = (
    "import signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(); sys.stdin.read()"
)
_NAMESPACE_OPTIONS = ("--net", "--uts", "--mount", "--pid")
_EXCLUDED_VARIABLE_PREFIXES = ("RAY_", "AWS_", "SLURM_", "SBATCH_")
ADDRESSES = {"first": "10.9.0.1", "second": "10.9.0.2"}


def require_programs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    assert not missing, f"Install {', '.join(missing)}, as .ci/run does."


def wait_until(condition, read_logs=None, timeout_s=150):
    """Poll `condition` and return its first truthy value. Fail after `timeout_s` seconds."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timeout expired.\n{read_logs() if read_logs else ''}"
        time.sleep(0.1)
    return value


class Host:
    """An isolated host that shares `shared_directory` with the test and with other hosts."""

    def __init__(self, name, shared_directory):
        require_programs("unshare", "nsenter", "ip", "mount")
        assert os.geteuid() == 0, "Network namespaces need root."
        self.name = name
        self.shared_directory = shared_directory
        self.address = ADDRESSES[name]
        self._started_processes = []
        self.environment = {
            key: value
            for key, value in os.environ.items()
            if not (key.startswith(_EXCLUDED_VARIABLE_PREFIXES) or key.lower().endswith("_proxy"))
        }
        self.environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self._unshare_process = subprocess.Popen(
            [
                "unshare",
                *_NAMESPACE_OPTIONS,
                "--fork",
                "--mount-proc",
                sys.executable,
                "-uc",
                _INIT_SCRIPT,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        assert self._unshare_process.stdout.readline(), self._unshare_process.communicate()
        (self._init_process,) = psutil.Process(self._unshare_process.pid).children()
        self.run_command("hostname", name)
        self.run_command("ip", "link", "set", "lo", "up")
        # A veth interface is deleted with its peer, so loopback has the address too.
        self.run_command("ip", "address", "add", self.address, "dev", "lo")
        self._mount_private_files()

    def _mount_private_files(self):
        host_directory = self.shared_directory / self.name
        (host_directory / "tmp").mkdir(parents=True)
        names = "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
        files = {"hosts": f"127.0.0.1 localhost\n{names}", "nsswitch.conf": "hosts: files\n"}
        for name, text in files.items():
            (host_directory / name).write_text(text)
            self.run_command("mount", "--bind", host_directory / name, f"/etc/{name}")
        project = Path(distmcmc.__file__).parents[1]
        for visible_path in self.shared_directory, project, Path(sys.prefix), Path(sys.base_prefix):
            if visible_path.is_relative_to("/tmp"):
                (mount_point := host_directory / visible_path.relative_to("/")).mkdir(
                    parents=True, exist_ok=True
                )
                self.run_command("mount", "--bind", visible_path, mount_point)
        self.run_command("mount", "--rbind", host_directory / "tmp", "/tmp")

    def connect_to(self, other):
        veth_arguments = [
            "eth0",
            "type",
            "veth",
            "peer",
            "name",
            "eth0",
            "netns",
            other._init_process.pid,
        ]
        # Enter only the network namespace: the peer's PID is one of the test's PID namespace.
        nsenter_command = ["nsenter", f"--target={self._init_process.pid}", "--net"]
        subprocess.run(
            [*nsenter_command, "ip", "link", "add", *map(str, veth_arguments)], check=True
        )
        for host in self, other:
            host.run_command("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
            host.run_command("ip", "link", "set", "eth0", "up")

    def _wrap_with_nsenter(self, command):
        nsenter_command = ["nsenter", f"--target={self._init_process.pid}", *_NAMESPACE_OPTIONS]
        return [*nsenter_command, "env", f"--chdir={self.shared_directory}", *map(str, command)]

    def run_command(self, *command, check=True, **variables):
        process = subprocess.run(
            self._wrap_with_nsenter(command),
            env=self.environment | variables,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert not (check and process.returncode), process.stdout + process.stderr
        return process

    def start_process(self, log_name, *command, **variables):
        """Start `command` with an open stdin, and its output in a log in the shared directory."""
        with (self.shared_directory / f"{log_name}.log").open("ab") as file:
            process = subprocess.Popen(
                self._wrap_with_nsenter(command),
                env=self.environment | variables,
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
            )
        self._started_processes.append(process)
        return process

    def read_logs(self):
        files = sorted(self.shared_directory.glob("*.log")) + sorted(
            self.shared_directory.glob("*/distmcmc-*.log")
        )
        return "\n".join(f"{file.name}:\n{file.read_text()[-3000:]}" for file in files)

    def list_command_lines(self):
        """Map each process of this host to its command line."""
        command_lines = {}
        for root in self._init_process, *self._started_processes:
            with suppress(psutil.Error):
                for process in psutil.Process(root.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        command_lines[process] = " ".join(process.cmdline())
        return command_lines

    def power_off(self):
        with suppress(psutil.NoSuchProcess):
            self._init_process.kill()
        for process in *self._started_processes, self._unshare_process:
            if process.returncode is None:
                process.send_signal(signal.SIGCONT)
                process.communicate()


def assert_token_is_hidden(token, hosts):
    """Assert that `token` is in no command line and no file of `hosts`, Ray's logs included."""
    assert len(token) >= 32
    commands = [command for host in hosts for command in host.list_command_lines().values()]
    assert commands
    assert not [command for command in commands if token in command]
    for path in hosts[0].shared_directory.rglob("*"):
        with suppress(FileNotFoundError):
            assert not (path.is_file() and token.encode() in path.read_bytes()), path
