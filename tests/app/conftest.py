import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest


class App:
    """A real `morrow app`, with a temporary folder of its own, and a client that talks to it."""

    def __init__(self, folder):
        httpx = pytest.importorskip("httpx")
        pytest.importorskip("fastapi")
        command = [sys.executable, "-m", "morrow", "app", "--no-browser"]
        self.folder, environment = folder, os.environ | {"TMPDIR": str(folder)}
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment)
        self.address = re.search(r"http\S+", self.process.stderr.readline())[0]
        self.client = httpx.Client(base_url=self.address, timeout=60, trust_env=False)

    def upload(self, content, name):
        return self.client.post("/uploads", params={"name": name}, content=content).json()["key"]

    def start(self, verb, **order):
        return self.client.post("/jobs", json={"verb": verb, **order}).raise_for_status().json()["key"]

    def wait(self, key):
        while (job := self.client.get(f"/jobs/{key}").json())["state"] == "running":
            time.sleep(0.1)
        return job

    def workers(self):
        found = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True, text=True)
        return [int(number) for number in found.stdout.split()]


@contextmanager
def running(folder):
    app = App(folder)
    try:
        yield app
    finally:
        app.process.terminate()
        assert app.process.communicate()[1] == ""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with running(tmp_path_factory.mktemp("app")) as started:
        yield started


@pytest.fixture
def own_app(tmp_path):
    with running(tmp_path) as started:
        yield started
