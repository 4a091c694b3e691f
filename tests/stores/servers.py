"""A real PostgreSQL and a real S3 server, each on loopback in a folder of its own."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from glob import glob
from pathlib import Path

PASSWORD, KEY, SECRET = "pg-s3cret", "morrow-test-key", "morrow-test-s3cret"


def program(name):
    """Debian keeps PostgreSQL's server off the PATH."""
    debian = sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)  # noqa: PTH207
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *debian]))


def free_ports(count):
    with ExitStack() as held:
        return [
            held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def until(ready, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := ready()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


@contextmanager
def postgres():
    """Yield its URL."""
    (port,), user = free_ports(1), "postgres" if os.geteuid() == 0 else None  # it will not run as root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def run(name, *arguments):
            command = [program(name), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "morrow", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync")
        settings = f"-p {port} -k {folder} -c listen_addresses=127.0.0.1 -c fsync=off -c timezone=UTC"
        run("pg_ctl", "start", "-w", "-l", "log", "-o", settings)
        try:
            yield f"postgresql://morrow:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@contextmanager
def seaweedfs():
    """Yield the environment in which S3 clients reach it, and nothing else. It has the bucket `shop`."""
    import s3fs

    roles = [f"-{role}.port{kind}" for role in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = free_ports(len(roles))
    endpoint = f"http://127.0.0.1:{ports[0]}"
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s3.json").write_text(json.dumps({"identities": [user]}))
        flags = [
            *(f"{role}={port}" for role, port in zip(roles, ports, strict=True)),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-dir=.", "-volume.max=20"),
            *("-master.volumeSizeLimitMB=16", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"),
            *("-master.raftHashicorp", "-master.electionTimeout=1s"),
        ]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([program("weed"), "server", *flags], cwd=folder, **quiet) as server:
            try:
                until(lambda: _listens(ports[0]))
                store = s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=endpoint)
                store.mkdir("shop")
                store.pipe("shop/ready", b"1")
                yield {
                    "AWS_ENDPOINT_URL": endpoint,
                    "AWS_ACCESS_KEY_ID": KEY,
                    "AWS_SECRET_ACCESS_KEY": SECRET,
                    "AWS_REGION": "us-east-1",
                    "AWS_ALLOW_HTTP": "true",
                    "AWS_EC2_METADATA_DISABLED": "true",
                }
            finally:
                server.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
