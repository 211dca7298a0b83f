"""`submit slurm`, on a Slurm cluster of two hosts."""

import re
import shutil

import pytest

import distmcmc
from distmcmc.storage.layout import MODEL_SPEC_KEY, PENDING_RUN_KEY
from tests.clusters.hosts import ADDRESSES, assert_token_is_hidden, require_programs, wait_until
from tests.clusters.reference_run import (
    assert_matches_reference,
    format_run_arguments,
    get_checkpoint_sweep_count,
)

pytestmark = pytest.mark.cluster

SLURM_CONFIGURATION = """
ClusterName=test
SlurmctldHost=first
SlurmUser=root
AuthType=auth/munge
# A requeued job waits until its credential has expired.
AuthInfo=socket=/tmp/munge,cred_expire=5
StateSaveLocation=/tmp/state
SlurmdSpoolDir=/tmp/spool
SlurmctldPidFile=/tmp/slurmctld.pid
SlurmdPidFile=/tmp/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PrivateData=nodes
NodeName=first,second CPUs=1 RealMemory=8000
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


class SlurmCluster:
    def __init__(self, first_host, second_host):
        require_programs("mungekey", "munged", "slurmctld", "slurmd", "sbatch", "strace")
        self.hosts = (first_host, second_host)
        self.run_command = first_host.run_command
        directory = first_host.shared_directory
        (directory / "slurm.conf").write_text(SLURM_CONFIGURATION)
        first_host.run_command("mungekey", "--create", f"--keyfile={directory}/key")
        for host in self.hosts:
            host.environment["SLURM_CONF"] = str(directory / "slurm.conf")
            files = [f"--{name}-file=/tmp/munge.{name}" for name in ("pid", "seed", "log")]
            host.run_command(
                "munged", "-f", f"--key-file={directory}/key", "--socket=/tmp/munge", *files
            )
        first_host.start_process("slurmctld", "slurmctld", "-D")
        for host in self.hosts:
            trace = ["-f", "--seccomp-bpf", "-qq", "--trace=connect", "-o", f"{host.name}.trace"]
            host.start_process(f"slurmd-{host.name}", "strace", *trace, "slurmd", "-D")
        self.wait_until(
            lambda: self.run_command("sinfo", "-hp", "low", "-o%t %D").stdout == "idle 2\n"
        )

    def wait_until(self, condition):
        return wait_until(condition, self.hosts[0].read_logs)

    def submit_job(self, *arguments, **variables):
        command = ["distmcmc", "submit", "slurm", "--cpus=1", *arguments]
        output = self.run_command(*command, **variables).stdout
        self.job_id = re.match(r"Submitted (\d+)", output)[1]

    def wrap_program(self, name, script):
        """Put a shell `script` on the PATH of jobs, in which $REAL is the real program."""
        host = self.hosts[0]
        wrapper = host.shared_directory / "bin" / name
        wrapper.parent.mkdir(exist_ok=True)
        wrapper.write_text(f"#!/bin/sh\nREAL={shutil.which(name)}\n{script}\n")
        wrapper.chmod(0o755)
        host.environment["PATH"] = f"{wrapper.parent}:{host.environment['PATH']}"

    def read_log(self):
        return (self.hosts[0].shared_directory / f"distmcmc-{self.job_id}.log").read_text()

    def get_job_field(self, name):
        description = self.run_command("scontrol", "show", "job", self.job_id).stdout
        return re.search(rf"\b{name}=(\S*)", description)[1]

    def _wait_while_running(self, condition):
        self.wait_until(lambda: condition() or self.get_final_state())
        assert self.get_job_field("JobState") == "RUNNING", self.hosts[0].read_logs()

    def wait_for_checkpoint(self, store):
        """Wait for a checkpoint that is newer than the current one."""
        initial_sweep_count = get_checkpoint_sweep_count(store)
        self._wait_while_running(lambda: get_checkpoint_sweep_count(store) > initial_sweep_count)

    def wait_for_sweeps(self, store):
        self._wait_while_running(
            lambda: (store / "zarr.json").exists() and distmcmc.status(store).sweeps
        )

    def get_final_state(self):
        state = self.get_job_field("JobState")
        return state if state in ("COMPLETED", "FAILED", "CANCELLED") else None

    def wait_for_requeue(self, count):
        self.wait_until(
            lambda: self.get_final_state() or self.get_job_field("JobState") == "PENDING"
        )
        assert self.get_job_field("Restarts") == str(count), self.hosts[0].read_logs()

    def send_time_limit_signal(self):
        """Send the signal directly, because Slurm checks time limits only every 30 s."""
        self.run_command("scancel", "--batch", "--signal=USR1", self.job_id)

    def list_ray_processes(self):
        return {
            process: command
            for host in self.hosts
            for process, command in host.list_command_lines().items()
            if re.search(r"/ray/|ray::|launch\.node", command)
        }

    def list_contacted_addresses(self):
        traces = "".join(
            path.read_text() for path in self.hosts[0].shared_directory.glob("*.trace")
        )
        return set(re.findall(r'(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?([^"]+)"', traces))


@pytest.fixture
def slurm(first_host, second_host):
    return SlurmCluster(first_host, second_host)


def test_time_limit_signal_requeues_until_retries_are_exhausted(slurm, scan, store):
    draws = 12000
    options = ["--time=1h", "--retries=1", f"--logs={store.parent}"]
    comment = """--sbatch=--comment=it's "$A" \\ #b"""
    slurm.submit_job(
        *options, comment, "--", scan, "-o", store, "--overwrite", *format_run_arguments(draws)
    )
    assert comment[17:] + " " in slurm.run_command("scontrol", "show", "job", slurm.job_id).stdout
    assert slurm.get_job_field("TimeLimit") == "01:00:00"
    slurm.wait_for_checkpoint(store)
    # A job that restarted from scratch, with --overwrite, would rewrite this file.
    inputs_written_at = (store / MODEL_SPEC_KEY).stat().st_mtime_ns
    slurm.send_time_limit_signal()
    slurm.wait_for_requeue(1)
    slurm.wait_for_checkpoint(store)
    slurm.send_time_limit_signal()
    assert slurm.wait_until(slurm.get_final_state) == "FAILED"
    assert "--retries 1 is exhausted" in (store.parent / f"distmcmc-{slurm.job_id}.log").read_text()
    assert distmcmc.status(store).status == "interrupted"
    assert (store / MODEL_SPEC_KEY).stat().st_mtime_ns == inputs_written_at
    assert not (store / PENDING_RUN_KEY).exists()

    slurm.submit_job("--", "resume", store)
    assert slurm.wait_until(slurm.get_final_state) == "COMPLETED", slurm.hosts[0].read_logs()
    assert_matches_reference(store, draws)


def test_two_node_job_survives_preemption_and_node_loss(slurm, second_host, scan, store):
    draws = 2000
    options = format_run_arguments(draws, "--tile=48,32", "--checkpoint-interval=1h")
    slurm.submit_job("--nodes=2", "--", scan, "-o", store, *options)
    slurm.wait_for_sweeps(store)
    slurm.run_command("sbatch", "--partition=urgent", "--nodes=2", "--wrap=true")
    slurm.wait_for_requeue(1)
    assert get_checkpoint_sweep_count(store), second_host.read_logs()  # Ray survived SIGTERM.
    assert not slurm.list_ray_processes()
    assert not list(second_host.shared_directory.glob("*/tmp/ray*"))

    slurm.wait_for_sweeps(store)
    assert any("TileActor" in command for command in second_host.list_command_lines().values())
    head = next(
        process for process, command in slurm.list_ray_processes().items() if "node head" in command
    )
    token = head.environ()["RAY_AUTH_TOKEN"]
    assert_token_is_hidden(token, slurm.hosts)
    ray_directories = list(second_host.shared_directory.glob("*/tmp/ray*"))
    assert [path.stat().st_mode & 0o777 for path in ray_directories] == [0o700, 0o700]
    second_host.power_off()
    slurm.run_command("scontrol", "update", "nodename=second", "state=down", "reason=lost")
    assert slurm.wait_until(slurm.get_final_state) == "COMPLETED", second_host.read_logs()
    assert slurm.get_job_field("Restarts") == "1"
    assert assert_matches_reference(store, draws).attrs["layout"]["actors"] == 1
    assert not slurm.list_ray_processes()
    assert not list(second_host.shared_directory.glob("first/tmp/ray*"))
    assert_token_is_hidden(token, slurm.hosts[:1])
    assert slurm.list_contacted_addresses() - {"127.0.0.1", "::1"} == set(ADDRESSES.values())


# PrivateData does not apply to root, so this queries the nodes as an ordinary user.
SHOW_NODES_AS_NOBODY = """
if [ "$1 $2" = "show node" ]; then
  cp "$SLURM_CONF" /tmp/slurm.conf
  SLURM_CONF=/tmp/slurm.conf exec setpriv --reuid=65534 --regid=65534 --clear-groups $REAL "$@"
fi
exec $REAL "$@"
"""


def test_a_job_ignores_an_enclosing_job_and_needs_no_node_data(slurm, scan, store):
    slurm.wrap_program("scontrol", SHOW_NODES_AS_NOBODY)
    denied = slurm.run_command("scontrol", "show", "node", "second", check=False)
    assert "permission denied" in denied.stdout + denied.stderr
    inherited = {"SLURM_JOB_ID": "999", "SLURM_MEM_PER_NODE": "100", "SLURM_GPUS": "4"}
    inherited |= {"SBATCH_TIMELIMIT": "9", "SBATCH_PARTITION": "urgent"}
    inherited |= {"SBATCH_MEM_PER_NODE": "200", "SBATCH_ACCOUNT": "site"}
    options = ["--nodes=2", "--time=1h", "--partition=low", "--sbatch=--mem-per-cpu=3000"]
    slurm.submit_job(
        *options, "--", scan, "-o", store, *format_run_arguments(40, "--tile=48,32"), **inherited
    )
    assert slurm.get_job_field("TimeLimit") == "01:00:00"
    assert slurm.get_job_field("Partition") == "low"
    assert slurm.get_job_field("MinMemoryCPU") == "3000M"
    assert slurm.get_job_field("Account") == "site"  # No option was given, so the variable applies.
    assert slurm.wait_until(slurm.get_final_state) == "COMPLETED", slurm.hosts[0].read_logs()
    assert assert_matches_reference(store, 40).attrs["layout"]["actors"] == 2


@pytest.mark.parametrize("failing_step", ["*", "*worker*"])
def test_a_failed_srun_fails_the_job(slurm, scan, store, failing_step):
    invalid_request = f'case "$*" in {failing_step}) exec $REAL --gres=gpu:1 "$@";; esac'
    slurm.wrap_program("srun", f'{invalid_request}\nexec $REAL "$@"')
    slurm.submit_job(
        "--nodes=2", "--memory=none", "--", scan, "-o", store, *format_run_arguments(40)
    )
    assert slurm.wait_until(slurm.get_final_state) == "FAILED", slurm.hosts[0].read_logs()
    assert "distmcmc: srun failed" in slurm.read_log()
    assert not store.exists()
    assert not slurm.list_ray_processes()
