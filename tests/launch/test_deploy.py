"""Validate the manifests and the files in deploy/ against their schemas and against the code."""

import json
import re
import shlex
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
import yaml

import distmcmc

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"


def make_strict_schema(schema):
    """Return a copy of a JSON schema that rejects undeclared properties."""
    if isinstance(schema, dict):
        schema = {key: make_strict_schema(value) for key, value in schema.items()}
        if schema.get("type") == "object" and "properties" in schema:
            schema.setdefault("additionalProperties", False)
    return schema


@pytest.fixture
def validate_manifest(test_data_directory):
    schema = json.loads((test_data_directory / "kuberay/rayjob-v1.schema.json").read_text())
    return jsonschema.Draft7Validator(make_strict_schema(schema)).validate


def render_manifest(**options):
    paths = "s3://bucket/scan.npy", "s3://bucket/out.zarr"
    options |= {"image": "image", "fwhm": "2px", "dry_run": True, "remote_files": True}
    return yaml.safe_load(distmcmc.submit("kubernetes", *paths, **options).text)


def test_manifests_pass_the_strict_schema(validate_manifest):
    names = dict.fromkeys(("namespace", "env_secret", "token_secret", "service_account"), "true")
    validate_manifest(render_manifest())
    validate_manifest(render_manifest(device="cuda", nodes=2, gpus=2))
    manifest = render_manifest(nodes=3, volume="claim:/a b", retries=0, **names)
    validate_manifest(manifest)
    manifest["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["template"]["spec"]["volume"] = []
    with pytest.raises(jsonschema.ValidationError):
        validate_manifest(manifest)


def test_a_manifest_has_token_authentication_and_retries_that_resume():
    job = render_manifest(nodes=3, retries=2, token_secret="custom")
    spec = job["spec"]
    cluster = spec["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token", "secretName": "custom"}
    assert cluster["workerGroupSpecs"][0]["replicas"] == 2
    assert (spec["backoffLimit"], spec["shutdownAfterJobFinishes"]) == (2, True)
    assert f"--job={job['metadata']['name']}" in spec["entrypoint"].split()


def test_pods_have_the_service_account_and_ray_pods_the_image_group_id():
    spec = render_manifest(nodes=2, service_account="scans")["spec"]
    cluster = spec["rayClusterSpec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    ray_pods = [group["template"]["spec"] for group in groups]
    submitter_pod = spec["submitterPodTemplate"]["spec"]
    assert [pod["serviceAccountName"] for pod in [*ray_pods, submitter_pod]] == ["scans"] * 3
    assert submitter_pod["restartPolicy"] == "Never"  # A Kubernetes Job rejects the default.
    assert "command" not in submitter_pod["containers"][0]  # KubeRay fills it in only then.
    image_group_id = int(
        re.search(r"--gid (\d+)", (DEPLOY_DIRECTORY / "Containerfile").read_text())[1]
    )
    assert [pod["securityContext"]["fsGroup"] for pod in ray_pods] == [image_group_id] * 2


@pytest.mark.parametrize("exit_status", [0, 1, 2, 143])
def test_the_entrypoint_stops_its_job_after_an_input_error(
    install_stub, working_directory, exit_status
):
    install_stub("distmcmc", exit_code=exit_status)
    get_ray_call = install_stub("ray")
    spec = render_manifest()["spec"]
    process = subprocess.run(spec["entrypoint"], shell=True, stdin=subprocess.DEVNULL)
    assert process.returncode == exit_status
    if exit_status == 2:
        assert get_ray_call()["arguments"] == ["job", "stop", spec["jobId"]]
    else:
        assert not (working_directory / "ray.json").exists()


def test_the_image_has_a_cpp_compiler_and_the_programs_of_the_ray_launcher():
    _, build_stage, final_stage = (DEPLOY_DIRECTORY / "Containerfile").read_text().split("\nFROM ")
    assert re.search(r"apt-get install .* g\+\+ (?s:.*)pip install", build_stage)
    packages = re.search(r"apt-get install .*", final_stage)[0].split()
    assert {"openssh-client", "rsync", "wget", "libstdc++6"} <= set(packages)


@pytest.mark.parametrize("name", ["slurm.sbatch", "rayjob.yaml"])
def test_an_example_equals_the_output_of_its_command(name, run_cli, monkeypatch):
    (command,) = re.findall(
        rf"distmcmc (.*) > {name}", (DEPLOY_DIRECTORY / "README.md").read_text()
    )
    monkeypatch.chdir(DEPLOY_DIRECTORY)
    monkeypatch.setattr(sys, "executable", "/opt/distmcmc/bin/python")
    assert run_cli(*shlex.split(command)) == (DEPLOY_DIRECTORY / name).read_text()


def test_the_cloud_example_passes_the_schema_of_rays_launcher():
    schema = json.loads((files("ray") / "autoscaler/ray-schema.json").read_text())
    jsonschema.validate(yaml.safe_load((DEPLOY_DIRECTORY / "ray-aws.yaml").read_text()), schema)
