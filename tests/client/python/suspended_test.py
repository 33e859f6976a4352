"""A client that is stopped for longer than gRPC would wait. Alone, since it mostly sleeps."""

import signal
import subprocess
import time

from daemons import eventually, python


def stopped_client(daemon):
    script = python(f"""
        import numpy, gemm_client
        client = gemm_client.Client("{daemon.address}")
        w = client.put([[2.0]])
        kept = client.submit(w, [[3.0]], keep=True).result()
        print(flush=True)
        input()
        print(numpy.asarray(w @ kept))
    """)
    process = subprocess.Popen(script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    process.stdout.readline()
    process.send_signal(signal.SIGSTOP)
    return process


def test_a_stopped_tcp_client_keeps_its_matrices_until_the_time_to_live(start):
    patient = start(address="127.0.0.1:0")
    brief = start("--result-ttl", "1s", address="127.0.0.1:0")
    kept, lost = stopped_client(patient), stopped_client(brief)
    try:
        time.sleep(65)
        eventually(lambda: brief.info()["host_memory"]["used_bytes"] == 0)
        kept.send_signal(signal.SIGCONT)
        assert (kept.communicate("\n", timeout=60)[0], kept.returncode) == ("[[12.]]\n", 0)
    finally:
        for process in (kept, lost):
            process.kill()
            process.wait()
