"""Validation before submission, and the input that each scheduler receives."""

import json
import re
import shutil
import threading
from dataclasses import fields
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import yaml

import distmcmc
from distmcmc.cli import build_parser
from distmcmc.launch.targets import TARGET_CONFIGS
from distmcmc.storage.backends import open_storage
from distmcmc.storage.lease import acquire_lease

RUN_ARGUMENTS = ("--", "scan.npy", "-o", "out.zarr", "--fwhm=2px")
TOKEN = "0123456789abcdef" * 4


@pytest.mark.parametrize(
    ("options", "run_options", "message"),
    [
        ([], ["--fwhm=2"], "not a width with a unit"),
        (["--remote-files"], ["--fwhm=2pz"], "unit 'pz'"),
        (["--remote-files"], ["--psf=psf.npy"], "one forward operator"),
        ([], ["--fwhm=2mm"], "no pixel size"),
        ([], ["--mask=none.npy"], "does not exist"),
        ([], ["--chains=0"], "--chains"),
        ([], ["--tile=1,2,3"], "--tile"),
        ([], ["--tile=8", "--sampler=metropolis"], "one tile"),
        ([], ["--rho=invalid"], "--rho"),
        ([], ["--disk-budget=invalid"], "--disk-budget"),
        ([], ["--checkpoint-interval=invalid"], "--checkpoint-interval"),
        ([], ["--cluster=auto"], "omit --cluster"),
        ([], ["-o", "bin"], "exists and is not a distmcmc result"),
        ([], ["-o", "gs://bucket/a"], "unsupported URL scheme"),
        (["--remote-files"], ["-o", "s3://"], "s3://BUCKET/KEY"),
        (["--remote-files"], ["-o", "s3://a b/c"], "s3://BUCKET/KEY"),
        (["--remote-files"], ["-o", "s3://bucket/a//b"], "s3://BUCKET/KEY"),
        ([], ["-o", "\udcff"], "Unicode"),
        (["--nodes=0"], [], "--nodes"),
        (["--memory=16"], [], "such as 16GB"),
        (["--time=invalid"], [], "such as 4h"),
        (["--time=5"], [], "lower --warning"),
        (["--warning=0"], [], "such as 5min"),
        (["--sbatch=qos"], [], "--sbatch=--qos=long"),
        (["--account=a\nb"], [], "cannot contain"),
        (["--logs=packjobs"], [], "cannot contain"),
        (["--logs=a\\b"], [], "backslash"),
    ],
)
def test_invalid_input_is_rejected_before_sbatch_is_called(
    options, run_options, message, run_failing_cli, install_stub, working_directory
):
    install_stub("sbatch", "1")
    assert message in run_failing_cli("submit", "slurm", *options, *RUN_ARGUMENTS, *run_options)
    assert not (working_directory / "sbatch.json").exists()


def test_an_existing_store_is_validated_and_not_modified(
    run_short_sample, run_failing_cli, run_cli
):
    run_short_sample("scan.npy", output="out.zarr", job="first")
    submit_command = ("submit", "slurm", "--dry-run")
    resume_arguments = ("--", "resume", "out.zarr")
    assert "--overwrite" in run_failing_cli(*submit_command, *RUN_ARGUMENTS)
    assert "is complete" in run_failing_cli(*submit_command, *resume_arguments)
    assert "set a larger value" in run_failing_cli(*submit_command, *resume_arguments, "--draws=5")
    assert "not a distmcmc result" in run_failing_cli(*submit_command, "--", "resume", "none.zarr")
    with acquire_lease(open_storage("out.zarr")):
        assert "live run" in run_failing_cli(*submit_command, *RUN_ARGUMENTS, "--overwrite")
    run_cli(*submit_command, *RUN_ARGUMENTS, "--overwrite")
    assert "differs in --chains" in run_failing_cli(*submit_command, *RUN_ARGUMENTS, "--job=first")
    stored_options = ["--fwhm=2.5px", "--chains=2", "--warmup=10", "--draws=10", "--keep=5"]
    run_cli(*submit_command, *RUN_ARGUMENTS, *stored_options, "--grain=off", "--job=first")
    assert distmcmc.status("out.zarr").status == "complete"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"target": "pbs"}, "target is 'pbs'"),
        ({"scan": np.ones((8, 8))}, "save it to a file"),
        ({"mask": [[1]]}, "save it to a file"),
        ({"progress": print}, "cannot represent"),
        ({"chain": 2}, "did you mean chains"),
        ({"image": "a"}, "not an option of this target"),
        ({"output": None}, "either scan and output"),
        ({"resume": "a"}, "either scan and output"),
    ],
)
def test_python_keywords_are_validated(overrides, message):
    keywords = {"target": "slurm", "scan": "scan.npy", "output": "out.zarr", "fwhm": "2px"}
    with pytest.raises(distmcmc.InputError, match=message):
        distmcmc.submit(**keywords | overrides)


@pytest.mark.parametrize("target", TARGET_CONFIGS)
def test_the_command_has_each_option_of_a_target(target):
    options = vars(build_parser().parse_args(["submit", target, *RUN_ARGUMENTS]))
    assert {field.name for field in fields(TARGET_CONFIGS[target])} <= options.keys()


@pytest.mark.parametrize(
    ("time", "minutes"),
    {"4h": 240, "90": 90, "10:30": 11, "2:03:00": 123, "1-2": 1560, "1-2:03": 1563}.items(),
)
def test_time_limits_are_parsed_like_slurm(time, minutes, run_cli):
    script = run_cli("submit", "slurm", "--dry-run", f"--time={time}", *RUN_ARGUMENTS)
    assert f"#SBATCH --time={minutes}\n" in script


def test_sbatch_receives_no_token_and_no_patient_name_in_a_directive(
    install_stub, run_cli, monkeypatch, working_directory
):
    get_stub_call = install_stub("sbatch", "42;cluster")
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)
    shutil.copy("scan.npy", "Doe.npy")
    run_arguments = ("run", "Doe.npy", "-o", "Doe.zarr", "--fwhm=2px")
    assert "Submitted 42." in run_cli(
        "submit", "slurm", "--nodes=2", "--logs=new", "--", *run_arguments
    )
    directives = [
        line for line in get_stub_call()["input"].splitlines() if line.startswith("#SBATCH")
    ]
    assert "#SBATCH --signal=B:USR1@300" in directives
    assert "Doe" not in "".join(directives)
    assert TOKEN not in json.dumps(get_stub_call())
    assert (working_directory / "new").is_dir()
    assert not (working_directory / "Doe.zarr").exists()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], ["--mem=7630M"]),
        (["--memory=none"], []),
        (["--sbatch=--mem-per-cpu=2G"], ["--mem-per-cpu=2G"]),
        (["--memory=4GB", "--sbatch=--mem=0"], ["--mem=0"]),
        (["--sbatch=--mem-bind=local"], ["--mem=7630M", "--mem-bind=local"]),
    ],
)
def test_the_memory_request_can_be_omitted_or_replaced(options, expected, run_cli):
    script = run_cli("submit", "slurm", "--dry-run", *options, *RUN_ARGUMENTS)
    assert re.findall(r"#SBATCH (--mem.*)", script) == expected


def test_sbatch_inherits_no_job_variables_and_receives_options_as_arguments(
    install_stub, run_cli, monkeypatch
):
    get_stub_call = install_stub("sbatch", "42")
    for name in "SLURM_MEM_PER_NODE", "SLURM_CPU_BIND", "SRUN_CPUS_PER_TASK", "SLURM_CONF":
        monkeypatch.setenv(name, "1")
    run_cli("submit", "slurm", "--partition=custom", "--sbatch=--qos=long", *RUN_ARGUMENTS)
    inherited = [
        name for name in get_stub_call()["environment"] if name.startswith(("SLURM", "SRUN"))
    ]
    assert inherited == ["SLURM_CONF"]
    assert {"--partition=custom", "--qos=long"} <= set(get_stub_call()["arguments"])


def test_a_target_accepts_numpy_scalars():
    sizes = {"nodes": np.int64(2), "cpus": np.float32(8), "memory": np.int64(2**32)}
    options = {"fwhm": "2px", "dry_run": True, "retries": np.uint8(3), **sizes}
    script = distmcmc.submit("slurm", "scan.npy", "out.zarr", **options).text
    assert {"--nodes=2", "--cpus-per-task=8", "--mem=4096M"} <= set(script.split())
    options |= {"image": "image", "volume": "claim:/"}
    manifest = distmcmc.submit("kubernetes", "scan.npy", "out.zarr", **options).text
    assert yaml.safe_load(manifest)["spec"]["backoffLimit"] == 3


def test_a_missing_or_failing_scheduler_gives_a_one_line_error(install_stub, run_failing_cli):
    assert "sbatch was not found" in run_failing_cli("submit", "slurm", *RUN_ARGUMENTS)
    install_stub("sbatch", "sbatch: error: invalid partition\nsbatch: error: failed", exit_code=1)
    assert "invalid partition" in run_failing_cli("submit", "slurm", *RUN_ARGUMENTS)


def test_kubectl_receives_the_manifest(install_stub, run_cli, working_directory, monkeypatch):
    get_stub_call = install_stub("kubectl", "rayjob.ray.io/custom")
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)
    options = ("--image=image", f"--volume=claim:{working_directory}", "--namespace=lab")
    text = run_cli("submit", "kubernetes", *options, *RUN_ARGUMENTS, "--job=custom")
    assert "kubectl get --namespace=lab rayjob.ray.io/custom" in text
    assert get_stub_call()["arguments"][:2] == ["create", "--filename=-"]
    assert yaml.safe_load(get_stub_call()["input"])["metadata"] == {
        "name": "custom",
        "namespace": "lab",
    }
    assert TOKEN not in json.dumps(get_stub_call())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["kubernetes", *RUN_ARGUMENTS], "Set --image"),
        (["kubernetes", "--image=a", *RUN_ARGUMENTS], "pods cannot access"),
        (
            ["kubernetes", "--image=a", "--volume=claim:/other", *RUN_ARGUMENTS],
            "pods cannot access",
        ),
        (["kubernetes", "--image=a", "--volume=claim", *RUN_ARGUMENTS], "CLAIM:DIRECTORY"),
        (["kubernetes", "--image=a", *RUN_ARGUMENTS, "--job=My Job"], "invalid RayJob name"),
        (["ray", *RUN_ARGUMENTS], "Set --address"),
        (["ray", "--address=127.0.0.1:6379", *RUN_ARGUMENTS], "Set --address"),
    ],
)
def test_a_target_rejects_a_job_that_it_cannot_run(arguments, message, run_failing_cli):
    assert message in run_failing_cli("submit", *arguments)


@pytest.fixture
def non_ray_server(monkeypatch):
    """Yield the URL of a local HTTP server that responds 404, and the tokens that it receives."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    tokens = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            tokens.append(self.headers["Authorization"])
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(404)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", tokens
        server.shutdown()


def test_the_token_may_be_in_a_file_and_is_never_printed(
    non_ray_server, run_failing_cli, monkeypatch, working_directory
):
    address, tokens = non_ray_server
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", address)
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", "token")
    (working_directory / "token").write_text(f"{TOKEN}\n")
    assert "HTTP 404" in run_failing_cli("submit", "ray", *RUN_ARGUMENTS)
    (working_directory / "token").write_text(f"{TOKEN}\nsecond line")
    assert TOKEN not in run_failing_cli("submit", "ray", *RUN_ARGUMENTS)
    assert tokens == [f"Bearer {TOKEN}"]
