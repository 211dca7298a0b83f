"""Rendering and submission of a KubeRay RayJob, whose cluster exists for one run."""

import re
import shlex
from importlib.metadata import version
from pathlib import PurePosixPath
from posixpath import normpath

import yaml

from distmcmc.errors import InputError
from distmcmc.executors.ray_session import RAY_PRIVACY_SETTINGS
from distmcmc.launch.job import Job
from distmcmc.launch.programs import run_program
from distmcmc.launch.ray_jobs import build_command
from distmcmc.launch.targets import KubernetesConfig
from distmcmc.storage.backends import is_remote

_MAX_NAME_LENGTH = 47  # KubeRay's limit for a RayJob.
_IMAGE_GROUP_ID = 1000  # The group ID of the user in deploy/Containerfile.
# KubeRay retries every FAILED job, whatever its exit status, but no STOPPED one. So this wrapper
# stops its own job, named by $0, after exit status 2: an input error, which a retry would repeat.
_STOP_ON_INPUT_ERROR = (
    '"$@"; status=$?; '
    '[ $status = 2 ] && RAY_ADDRESS=http://127.0.0.1:8265 ray job stop "$0"; exit $status'
)


def render_job(target: KubernetesConfig, job: Job) -> str:
    """Return the RayJob manifest of `job` as YAML."""
    _validate_job(target, job)
    command = ["/bin/sh", "-c", _STOP_ON_INPUT_ERROR, job.name, *build_command(job)]
    spec = {
        # Kubernetes expands $(NAME) and $$ in the submitter's command. A $ is always between single
        # quotes here, so an empty pair after it hides it from Kubernetes, and not from the shell.
        "entrypoint": shlex.join(command).replace("$", "$''"),
        "jobId": job.name,
        "shutdownAfterJobFinishes": True,
        "backoffLimit": target.retries,  # Each retry resumes on a new cluster.
        "submitterPodTemplate": _build_submitter_template(target),
        "rayClusterSpec": _build_cluster_spec(
            target, target.get_gpus_per_node(job.config.execution)
        ),
    }
    metadata = _drop_empty_entries(name=job.name, namespace=target.namespace)
    manifest = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": metadata, "spec": spec}
    return yaml.safe_dump(manifest, sort_keys=False, width=100)


def submit_job(target: KubernetesConfig, job: Job, manifest: str) -> tuple[str, str]:
    """Create the RayJob, and return its name and a command that monitors it."""
    # Not `apply`, which would silently do nothing if a finished job has the same name.
    name = run_program("kubectl", "create", "--filename=-", "--output=name", stdin_text=manifest)
    namespace_options = [f"--namespace={target.namespace}"] if target.namespace else []
    return name.rpartition("/")[2], shlex.join(["kubectl", "get", *namespace_options, name])


def _validate_job(target: KubernetesConfig, job: Job) -> None:
    if not target.image:
        raise InputError(
            "Set --image to a container image with distmcmc: see deploy/Containerfile."
        )
    if (
        not re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", job.name)
        or len(job.name) > _MAX_NAME_LENGTH
    ):
        raise InputError(
            f"--job is {job.name!r}, an invalid RayJob name: expected up to {_MAX_NAME_LENGTH} "
            "lowercase letters, digits and hyphens, with a letter first."
        )
    mount_path = _parse_volume(target)[1] if target.volume else None
    for path in job.paths:
        if not (
            is_remote(path)
            or (mount_path and PurePosixPath(normpath(path)).is_relative_to(mount_path))
        ):
            raise InputError(
                f"The pods cannot access {path!r}: use s3://, or mount its directory with "
                "--volume CLAIM:DIRECTORY."
            )


def _parse_volume(target: KubernetesConfig) -> tuple[str, str]:
    claim, _, mount_path = str(target.volume).partition(":")
    if not (claim and mount_path.startswith("/")):
        raise InputError(
            f"--volume is {target.volume!r}: expected CLAIM:DIRECTORY, as in scans:/data."
        )
    return claim, mount_path


def _build_submitter_template(target: KubernetesConfig) -> dict[str, object]:
    """Build the submitter pod. KubeRay's default lacks the service account's pull secrets."""
    container = {
        "name": "ray-job-submitter",
        "image": target.image,
        "resources": {
            "requests": {"cpu": "500m", "memory": "200Mi"},
            "limits": {"cpu": "1", "memory": "1Gi"},
        },
    }
    pod = _drop_empty_entries(
        serviceAccountName=target.service_account, restartPolicy="Never", containers=[container]
    )
    return {"spec": pod}


def _build_cluster_spec(target: KubernetesConfig, gpus_per_node: int) -> dict[str, object]:
    worker_count = target.nodes - 1
    replica_counts = dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), worker_count)
    worker_spec = _build_group_spec(target, "worker", gpus_per_node)
    return _drop_empty_entries(
        rayVersion=version("ray"),
        # Without a name, KubeRay creates a Secret with a random token.
        authOptions=_drop_empty_entries(mode="token", secretName=target.token_secret),
        headGroupSpec=_build_group_spec(target, "head", gpus_per_node),
        workerGroupSpecs=worker_count and [{"groupName": "workers"} | replica_counts | worker_spec],
    )


def _build_group_spec(target: KubernetesConfig, role: str, gpu_count: int) -> dict[str, object]:
    resources = {"cpu": str(target.cpus), "memory": f"{target.memory_mib}Mi"}
    start_parameters = {"num-cpus": str(target.cpus)}
    if gpu_count:
        resources["nvidia.com/gpu"] = str(gpu_count)
        start_parameters["num-gpus"] = str(gpu_count)
    container = _drop_empty_entries(
        name=f"ray-{role}",
        image=target.image,
        resources={"requests": resources, "limits": dict(resources)},
        env=[{"name": name, "value": value} for name, value in RAY_PRIVACY_SETTINGS.items()],
        envFrom=target.env_secret and [{"secretRef": {"name": target.env_secret}}],
    )
    pod = _drop_empty_entries(serviceAccountName=target.service_account, containers=[container])
    # A new volume belongs to root. The policy avoids a recursive chown at every start of a pod.
    pod["securityContext"] = {"fsGroup": _IMAGE_GROUP_ID, "fsGroupChangePolicy": "OnRootMismatch"}
    if target.volume:
        claim, mount_path = _parse_volume(target)
        container["volumeMounts"] = [{"name": "data", "mountPath": mount_path}]
        pod["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
    return {"rayStartParams": start_parameters, "template": {"spec": pod}}


def _drop_empty_entries(**entries: object) -> dict[str, object]:
    return {name: value for name, value in entries.items() if value}
