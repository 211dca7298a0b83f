"""Supervisor of a Slurm job: `python -m distmcmc.launch.allocation RETRIES ARGUMENTS...`.

It runs `distmcmc ARGUMENTS`, on a private Ray cluster if the job has several nodes, and requeues
the job if Slurm's time-limit signal (SIGUSR1) stopped the run.
"""

import argparse
import os
import re
import secrets
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from distmcmc.errors import DistmcmcError
from distmcmc.executors.ray_session import RAY_PRIVACY_SETTINGS
from distmcmc.launch.node import format_join_report
from distmcmc.launch.programs import run_program

# With -P, no file in the job's working directory can shadow a module.
_PYTHON_COMMAND = (sys.executable, "-P", "-m")
_NODE_COMMAND = (*_PYTHON_COMMAND, "distmcmc.launch.node")
_STOP_TIMEOUT_S = 20
_POLL_INTERVAL_S = 0.2


class SignalForwarder:
    """Forwards Slurm's signals to the run, which then writes a checkpoint and exits."""

    def __init__(self) -> None:
        self.received_signals: list[int] = []
        self._process: subprocess.Popen[bytes] | None = None
        for signal_number in signal.SIGUSR1, signal.SIGTERM:
            signal.signal(signal_number, self._forward_signal)

    def _forward_signal(self, signal_number: int, _: object) -> None:
        self.received_signals.append(signal_number)
        if self._process:
            self._process.send_signal(signal_number)

    def run_command(self, arguments: list[str]) -> int:
        """Run `distmcmc` with `arguments`, and return its exit status as a shell reports it."""
        if self.received_signals:
            return 128 + self.received_signals[0]
        self._process = subprocess.Popen([*_PYTHON_COMMAND, "distmcmc", *arguments])
        exit_status = self._process.wait()
        return exit_status if exit_status >= 0 else 128 - exit_status


def main(max_requeue_count: int, arguments: list[str]) -> int:
    """Run `distmcmc` with `arguments` in this allocation, and return its exit status."""
    forwarder = SignalForwarder()
    try:
        with start_job_cluster(_is_cuda_run(arguments)) as address:
            exit_status = forwarder.run_command(
                arguments + ([f"--cluster={address}"] if address else [])
            )
    except DistmcmcError:
        if not forwarder.received_signals:
            raise
        # The signal may have terminated srun during start-up.
        exit_status = 128 + forwarder.received_signals[0]
    # After SIGTERM the job was cancelled, or else was preempted, and Slurm requeues it itself.
    if exit_status and set(forwarder.received_signals) == {signal.SIGUSR1}:
        _requeue_job(max_requeue_count)
    return exit_status


def _is_cuda_run(arguments: list[str]) -> bool:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--device")
    return bool(parser.parse_known_args(arguments)[0].device == "cuda")


def _requeue_job(max_requeue_count: int) -> None:
    if (restart_count := int(os.environ.get("SLURM_RESTART_COUNT", 0))) >= max_requeue_count:
        raise DistmcmcError(
            f"The time limit was reached, and --retries {max_requeue_count} is exhausted: "
            "resume with `distmcmc submit slurm -- resume STORE`."
        )
    attempt = f"{restart_count + 1} of {max_requeue_count}"
    print(f"The time limit is near: requeueing the job ({attempt}).", file=sys.stderr)
    run_program("scontrol", "requeue", os.environ["SLURM_JOB_ID"])


@contextmanager
def start_job_cluster(has_gpus: bool) -> Iterator[str | None]:
    """Start Ray on all nodes of the job, and yield its address, or None for a single node."""
    if int(os.environ.get("SLURM_JOB_NUM_NODES", 1)) == 1:
        yield None
        return
    local_node = os.environ["SLURMD_NODENAME"]
    peer_nodes = [
        name for name in run_program("scontrol", "show", "hostnames").split() if name != local_node
    ]
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.update(
        RAY_PRIVACY_SETTINGS, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32)
    )
    node_command = [*_NODE_COMMAND, "--gpus"] if has_gpus else _NODE_COMMAND
    srun_command = _build_srun_command(peer_nodes)
    if has_gpus and (gpu_request := os.environ.get("SLURM_GPUS_PER_NODE")):
        srun_command.append(f"--gpus-per-node={gpu_request}")
    with ExitStack() as stack:
        node_count = 1 + len(peer_nodes)
        head_command = [*node_command, "head", _find_route_target(peer_nodes[0]), str(node_count)]
        head = stack.enter_context(_run_node_process(head_command, subprocess.PIPE))
        assert head.stdout
        if not (address := head.stdout.readline().decode().strip()):
            raise DistmcmcError("Ray did not start: see the log above, or use one node.")
        srun = stack.enter_context(
            _run_node_process([*srun_command, *node_command, "worker", address], None)
        )
        _wait_for_nodes(head, srun, node_count)
        yield address


def _wait_for_nodes(
    head: subprocess.Popen[bytes], srun: subprocess.Popen[bytes], node_count: int
) -> None:
    """Raise if `srun` exits, or the head's join timeout expires, before all nodes have joined."""
    assert head.stdout
    while not select.select([head.stdout], [], [], _POLL_INTERVAL_S)[0]:
        if (exit_status := srun.poll()) is not None:
            raise DistmcmcError(
                f"srun failed (exit status {exit_status}) before the {node_count} nodes had joined "
                "Ray: see the log above, or submit with --nodes 1."
            )
    report = head.stdout.readline().decode().strip()
    if report != format_join_report(node_count, node_count):
        raise DistmcmcError(
            f"{report or 'The Ray head exited.'} See the log above, and check that the nodes can "
            "reach each other on any port, or submit with --nodes 1."
        )
    print(report, file=sys.stderr)


def _find_route_target(peer_node: str) -> str:
    """Return a host whose route selects this node's interface towards `peer_node`.

    It is this node's own address, as Slurm reports it to a task on the peer. A node's name need not
    resolve, and PrivateData=nodes denies `scontrol show node`.
    """
    output = run_program(
        *_build_srun_command([peer_node]),
        "/bin/sh",
        "-c",
        'echo "address=$SLURM_LAUNCH_NODE_IPADDR"',
    )
    # A site's task prolog or epilog may print other lines.
    addresses = re.findall(r"^address=(\S+)$", output, re.MULTILINE)
    return addresses[0] if addresses else peer_node


def _build_srun_command(nodes: list[str]) -> list[str]:
    """Return an srun command with one task per node, which survives the failure of other tasks."""
    return [
        *("srun", f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}", "--ntasks-per-node=1"),
        f"--nodelist={','.join(nodes)}",
        f"--cpus-per-task={os.environ['SLURM_CPUS_PER_TASK']}",
        *("--no-kill", "--kill-on-bad-exit=0", "--wait=0", "--export=ALL", "--mpi=none"),
    ]


@contextmanager
def _run_node_process(command: list[str], stdout: int | None) -> Iterator[subprocess.Popen[bytes]]:
    """Start a node process. It exits when its stdin closes, also if this process is killed."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout) as process:
        try:
            yield process
        finally:
            try:
                process.communicate(timeout=_STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:  # srun is waiting for a lost node.
                process.kill()


if __name__ == "__main__":
    try:
        sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
    except DistmcmcError as error:
        sys.exit(f"distmcmc: {error}")
