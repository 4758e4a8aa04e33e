"""DTensor on two gloo processes. They meet through a file, and talk on the loopback interface."""

import json
import os
import subprocess
import sys

import pytest
import sharded_checks

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


@pytest.fixture(scope="module")
def failures_by_rank(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    reports = [folder / f"rank{rank}.json" for rank in range(2)]
    tests = os.path.dirname(os.path.dirname(__file__))
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), tests]))
    ranks = []
    try:
        for rank, report in enumerate(reports):
            with report.open("w") as output:
                command = [sys.executable, sharded_checks.__file__, str(rank), folder / "store"]
                environment = {**os.environ, "GLOO_SOCKET_IFNAME": LOOPBACK, "PYTHONPATH": path}
                ranks.append(subprocess.Popen(command, stdout=output, env=environment))
        assert [process.wait(timeout=600) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()
    return [json.loads(report.read_text().splitlines()[-1]) for report in reports]


@pytest.mark.parametrize("check", [check.__name__ for check in sharded_checks.CHECKS])
def test_on_two_processes(failures_by_rank, check):
    for rank, failures in enumerate(failures_by_rank):
        assert failures[check] is None, f"rank {rank}: {failures[check]}"
