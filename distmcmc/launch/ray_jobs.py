"""Rendering and submission of a request to Ray's job server.

It uses the documented REST interface. Ray's client would send the job to RAY_ADDRESS in preference
to the address passed to it.
"""

import json
import os
import re
import shlex
from pathlib import Path

import requests

from distmcmc.errors import DistmcmcError, InputError
from distmcmc.launch.job import Job
from distmcmc.launch.targets import RayJobsConfig

_REQUEST_TIMEOUT_S = 60
_STOP_TIMEOUT_S = 120  # Time to write a checkpoint after `ray job stop`.


def build_command(job: Job) -> list[str]:
    """Return the command that runs `job` on the Ray cluster in which it is started."""
    return ["distmcmc", *job.arguments, "--cluster=auto"]


def render_job(target: RayJobsConfig, job: Job) -> str:
    """Return the body of the submission request as JSON."""
    _get_server_address(target)
    request = {
        "entrypoint": shlex.join(build_command(job)),
        "metadata": {"name": job.name},
        "runtime_env": {"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(_STOP_TIMEOUT_S)}},
    }
    return json.dumps(request, indent=2) + "\n"


def submit_job(target: RayJobsConfig, job: Job, request: str) -> tuple[str, str]:
    """Post `request`, and return the submission id and a command that monitors the job."""
    address = _get_server_address(target)
    try:
        response = requests.post(
            f"{address}/api/jobs/",
            json=json.loads(request),
            auth=_add_token,
            timeout=_REQUEST_TIMEOUT_S,
            allow_redirects=False,
        )
        if response.status_code in (401, 403):
            raise DistmcmcError(
                f"The job server at {address} rejected the request: set RAY_AUTH_TOKEN to the "
                "cluster's token, or unset it if the cluster has none."
            )
        response.raise_for_status()
        submission_id = response.json()["submission_id"]
    except (requests.RequestException, KeyError, TypeError) as error:
        failure = getattr(error, "response", None)
        cause = type(error).__name__ if failure is None else f"HTTP {failure.status_code}"
        raise DistmcmcError(
            f"No job server accepted the job at {address} ({cause}): check the address, whose port "
            "is that of Ray's dashboard."
        ) from error
    monitor_command = ["ray", "job", "logs", "--follow", f"--address={address}", submission_id]
    return submission_id, shlex.join(monitor_command)


def _get_server_address(target: RayJobsConfig) -> str:
    address = target.address or os.environ.get("RAY_API_SERVER_ADDRESS", "")
    if not re.fullmatch(r"https?://[\w.\-\[\]:]+(/[\w.\-/]*)?", address):
        raise InputError("Set --address to the URL of Ray's job server, such as http://head:8265.")
    return address.rstrip("/")


def _add_token(request: requests.PreparedRequest) -> requests.PreparedRequest:
    token = os.environ.get("RAY_AUTH_TOKEN", "")
    if not token and (path := os.environ.get("RAY_AUTH_TOKEN_PATH")):
        token = Path(path).expanduser().read_text("ascii", "replace")
    if not re.fullmatch(r"[!-~]*", token := token.strip()):  # requests' error would print it.
        raise InputError("Ray's token contains a space or an invalid character: set it again.")
    if token:
        request.headers["Authorization"] = f"Bearer {token}"
    return request
