"""A real S3 server on loopback."""

import socket
import subprocess
import sys
import time

import pyarrow.fs
import pytest


@pytest.fixture(scope="session")
def s3_server():
    """The environment by which a process finds the server. It has a bucket called `results`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while server.poll() is None:
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                break
        time.sleep(0.1)
    url = f"http://127.0.0.1:{port}"
    pyarrow.fs.S3FileSystem(
        endpoint_override=url, access_key="test", secret_key="test", region="us-east-1", allow_bucket_creation=True
    ).create_dir("results")
    yield {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    server.terminate()
    server.wait()
