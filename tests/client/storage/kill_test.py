"""SIGKILL at random moments, while clients store, replace and delete."""

import itertools
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy

import gemm_client
from daemons import BACKEND, BIN, Daemon, eventually

KILLS = 200 if BACKEND == "cpu" else 10
ROWS = (1, 300, 90_000)  # The last goes in pieces.


def version(number):
    return numpy.arange(ROWS[number % 3] * 8.0).reshape(-1, 8) + number


class Names:
    """One client's names, with the versions that each may have. None is for a deleted one."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.allowed = {f"n{seed}-{i}": {None} for i in range(3)}
        self.numbers = itertools.count()
        self.acknowledged = 0

    def change_until_killed(self, daemon):
        client = daemon.client(retry_for=0)
        while True:
            name, number = self.random.choice(list(self.allowed)), next(self.numbers)
            way = self.random.choice(["put", "put", "product", "delete"])
            meant = None if way == "delete" else number
            self.allowed[name].add(meant)
            try:
                if way == "put":
                    client.put(version(number), name)
                elif way == "product":
                    client.matmul(version(number), numpy.eye(8), keep=name)
                else:
                    client.delete(name)
            except gemm_client.UnavailableError:
                return
            self.allowed[name] = {meant}
            self.acknowledged += 1

    def check(self, client):
        for name, allowed in self.allowed.items():
            try:
                found = numpy.asarray(client.matrix(name))
            except gemm_client.NotFoundError:
                number = None
            else:
                number = int(found[0, 0])
                assert numpy.array_equal(found, version(number))
            assert number in allowed, name
            self.allowed[name] = {number}


def call(daemon, *arguments):
    command = [BIN / "gemm-client", "--server", daemon.address, "--retry-for", "0s", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def submit_until_killed(daemon):
    """The id of each job, with its result and whether its success was reported."""
    jobs = []
    for number in itertools.count(1):
        submitted = call(daemon, "submit", f"[{number}]", "[3]")
        if submitted.returncode != 0:
            break
        job = submitted.stdout.strip()
        jobs.append((job, str(3 * number), call(daemon, "wait", job).returncode == 0))
    return jobs


def test_no_acknowledged_name_or_result_is_lost_and_none_is_wrong(sockets, tmp_path):
    moments, clients, jobs, results = random.Random(0), [Names(i) for i in range(3)], [], 0
    for kills in range(KILLS + 1):
        daemon = Daemon(f"unix:{sockets}/killed", "--data-dir", tmp_path)
        with daemon.client() as client:
            for names in clients:
                names.check(client)
        for job, product, succeeded in jobs:
            ended = call(daemon, "wait", job)
            if succeeded or ended.returncode == 0:
                assert ended.stdout.split() == [product], ended.stderr
            else:
                assert "restarted before the job had finished" in ended.stderr
            results += succeeded
        if kills == KILLS:
            break
        with ThreadPoolExecutor(4) as pool:
            changes = [pool.submit(names.change_until_killed, daemon) for names in clients]
            submits = pool.submit(submit_until_killed, daemon)
            time.sleep(moments.uniform(0, 0.15))
            daemon.kill()
        assert not any(change.result() for change in changes)
        jobs = submits.result()

    assert results > 0 and sum(names.acknowledged for names in clients) > KILLS
    kept = sum(allowed != {None} for names in clients for allowed in names.allowed.values())
    kept += daemon.cli("--json", "jobs").replace(" ", "").count('"state":"succeeded"')
    eventually(lambda: len(list(tmp_path.glob("*/*.npy"))) == kept)
    daemon.kill()
