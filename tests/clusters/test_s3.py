"""Inputs and stores on a local S3 server."""

import json
import signal
import sys

import psutil
import pytest

from tests.clusters.hosts import wait_until
from tests.clusters.reference_run import (
    SPECIAL_CHARACTER_NAME,
    assert_matches_reference,
    format_run_arguments,
)

pytestmark = pytest.mark.cluster

ENDPOINT = "http://127.0.0.1:5000"
SECRET = "not-a-real-secret-key"
SCAN = f"s3://scans/{SPECIAL_CHARACTER_NAME}/scan.npy"
STORE = f"s3://scans/{SPECIAL_CHARACTER_NAME}/result.zarr"
PRELUDE = "import boto3, pathlib, sys, time; bucket = boto3.resource('s3').Bucket('scans')\n"
UPLOAD = "bucket.create(); bucket.upload_file(sys.argv[1], sys.argv[2])"
DOWNLOAD = """
for entry in bucket.objects.filter(Prefix=sys.argv[1]):
    path = pathlib.Path(sys.argv[2], entry.key.removeprefix(sys.argv[1]))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(entry.get()["Body"].read())
"""
WAIT_FOR_CHECKPOINT = """
while not any(entry.key.endswith("commit.npz") for entry in bucket.objects.all()):
    time.sleep(0.3)
"""
PUT_OBJECTS = """
for key in sys.argv[1:]:
    bucket.put_object(Key=key, Body=b"" if key.endswith(("/", "empty")) else b"data")
"""
LIST_DOWNLOADS = """
import json
from distmcmc.storage.backends import download_if_remote
directories = {key: download_if_remote(f"s3://scans/{key}").parent for key in sys.argv[1:]}
print(json.dumps({
    key: sorted(str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file())
    for key, directory in directories.items()
}))
"""


def run_python(host, code, *arguments):
    return host.run_command(sys.executable, "-c", PRELUDE + code, *arguments).stdout


def get_object_key(address):
    return address.removeprefix("s3://scans/")


@pytest.fixture
def host(first_host, scan):
    first_host.environment |= {
        "AWS_ENDPOINT_URL": ENDPOINT,
        "AWS_METADATA_ENDPOINT": ENDPOINT,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    first_host.start_process("s3", "moto_server", "--host=127.0.0.1", "--port=5000")
    wait_until(lambda: "Running on" in first_host.read_logs(), first_host.read_logs)
    run_python(first_host, UPLOAD, scan, get_object_key(SCAN))
    return first_host


def download_store(host, name):
    run_python(host, DOWNLOAD, get_object_key(STORE) + "/", name)
    return host.shared_directory / name


def get_status(host):
    return json.loads(host.run_command("distmcmc", "status", STORE, "--json").stdout)


def run_failing_command(host, *arguments, **variables):
    process = host.run_command("distmcmc", *arguments, check=False, **variables)
    assert process.returncode
    assert len(process.stderr.splitlines()) == 1, process.stderr
    assert len(process.stderr) < 400, process.stderr
    return process.stderr


def test_a_run_is_locked_interrupted_resumed_and_replaced(host):
    draws = 5000
    run = ["run", SCAN, "-o", STORE]
    nsenter_process = host.start_process("run", "distmcmc", *run, *format_run_arguments(draws))
    run_python(host, WAIT_FOR_CHECKPOINT)
    (driver,) = psutil.Process(nsenter_process.pid).children()
    driver.suspend()  # The run must not finish during the next checks.
    assert get_status(host)["status"] == "running"
    assert "in use by a live run" in run_failing_command(
        host, *run, *format_run_arguments(10), "--overwrite"
    )
    driver.send_signal(signal.SIGTERM)
    driver.resume()
    nsenter_process.send_signal(signal.SIGCONT)  # nsenter stops when its child does.
    assert nsenter_process.wait(120) == 128 + signal.SIGTERM, host.read_logs()
    assert get_status(host)["status"] == "interrupted"
    assert "distmcmc resume" in run_failing_command(host, *run, *format_run_arguments(10))

    host.run_command("distmcmc", "resume", STORE)
    assert_matches_reference(download_store(host, "resumed"), draws)

    host.run_command(
        "distmcmc", *run, *format_run_arguments(40, "--overwrite", "--workers=2", "--tile=48,32")
    )
    assert_matches_reference(replaced := download_store(host, "replaced"), 40)
    files = [path for path in replaced.rglob("*") if path.is_file()]
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]
    host.run_command("distmcmc", "export", STORE, "mean.fits")
    assert (host.shared_directory / "mean.fits").exists()


def test_missing_or_foreign_objects_give_one_line_errors(host, scan):
    def get_run_error(source, output, *options, **variables):
        return run_failing_command(
            host, "run", source, "-o", output, *format_run_arguments(10), *options, **variables
        )

    assert "does not exist" in get_run_error("s3://scans/none.npy", STORE)
    assert "no bucket" in get_run_error("s3://none/scan.npy", STORE)
    assert "no bucket" in get_run_error(scan, "s3://none/result.zarr")
    assert "not a distmcmc result" in get_run_error(scan, STORE.rpartition("/")[0], "--overwrite")
    assert "not a distmcmc result" in run_failing_command(host, "status", STORE)
    assert "AWS_ENDPOINT_URL" in get_run_error(SCAN, STORE, AWS_ENDPOINT_URL="http://127.0.0.1:1")


def test_directory_markers_are_not_files(host, scan):
    """The AWS console creates a directory as an empty object whose key ends with a slash."""
    markers = ["a/", "a/series/", "a/series/nested/", "a/series/unused/", "a/result.zarr/"]
    files = ["series/1.dcm", "series/empty", "series/nested/2.dcm"]
    run_python(host, PUT_OBJECTS, *markers, *(f"a/{name}" for name in files))
    assert json.loads(run_python(host, LIST_DOWNLOADS, "a/series")) == {"a/series": files}
    host.run_command(
        "distmcmc", "run", scan, "-o", "s3://scans/a/result.zarr", *format_run_arguments(10)
    )


def test_a_file_is_downloaded_with_its_companions_only(host):
    expected = {
        "1.2.840.7.dcm": ["1.2.840.7.dcm"],
        "1.2.840.8": ["1.2.840.8"],
        "CT.1.2.3.dcm": ["CT.1.2.3.dcm"],
        "pet_2.5mm.nii.gz": ["pet_2.5mm.json", "pet_2.5mm.nii.gz"],
        "planar.hdr": ["planar.001", "planar.hdr"],
        "spect.h33": ["spect.h33", "spect.i33"],
    }
    unrelated = ["1.2.840.7.1.dcm", "1.2.840.9", "CT.1.2.4.dcm", "spect.zarr/zarr.json"]
    run_python(
        host, PUT_OBJECTS, *unrelated, *(name for names in expected.values() for name in names)
    )
    assert json.loads(run_python(host, LIST_DOWNLOADS, *expected)) == expected
