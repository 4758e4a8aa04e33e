"""`gradkit bench` as a user runs it, on shrunken workloads. No test judges a time."""

import contextlib
import io
import json

import pytest

from gradkit._cli import main

QUICK = ["bench", "--rounds", "1", "--scale", "0.01"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Results from both allocators, with JAX as the peer."""
    path = tmp_path_factory.mktemp("bench") / "results.json"
    with contextlib.redirect_stdout(io.StringIO()):
        assert main([*QUICK, "--peers", "jax", "audio bfloat16", "p=1", "--json", str(path)]) == 0
    return path


def test_json_holds_the_ratio_to_the_fastest_peer_and_the_limit(saved):
    results = json.loads(saved.read_text())["results"]
    assert [result["name"] for result in results] == ["unfold, audio frames", "cdist, p = 1"]
    for result, kind in zip(results, ["stream", "matmul"], strict=True):
        for measured in (result["measured"], result["default_allocator"]):
            fastest = min(measured["peer_seconds"].values())
            assert measured["peer_seconds"][measured["fastest_peer"]] == fastest
            assert measured["value"] == fastest / measured["gradkit_seconds"]
            assert measured["absent"] == {}
        limit = result["measured"]["limit"]
        assert kind in limit["name"]
        assert limit["share"] == limit["seconds"] / limit["gradkit_out_seconds"]
        assert result["at_least"] is None


def test_saved_results_give_a_markdown_table(saved, capsys):
    assert main(["bench", "--load", str(saved), "--markdown"]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    assert len(lines) == 4
    assert len({line.count("|") for line in lines}) == 1
    assert lines[3].startswith("| cdist, p = 1 | P=10, Q=1024, M=128 | float32 |")


def test_filters_pick_among_saved_rows(saved, capsys):
    assert main(["bench", "--load", str(saved), "p=1"]) == 0
    shown = capsys.readouterr().out
    assert "cdist, p = 1" in shown
    assert "audio" not in shown
    assert main(["bench", "--load", str(saved), "swiglu"]) != 0
    assert "matches 'swiglu'" in capsys.readouterr().err


def test_the_chart_shows_a_losing_row(saved, tmp_path):
    report = json.loads(saved.read_text())
    report["results"][0]["measured"]["value"] = 0.625
    losing, chart = tmp_path / "losing.json", tmp_path / "chart.svg"
    losing.write_text(json.dumps(report))
    assert main(["bench", "--load", str(losing), "--plot", str(chart)]) == 0
    drawing = chart.read_text(encoding="utf-8")
    assert "unfold, audio frames, bfloat16" in drawing
    assert "0.625\N{MULTIPLICATION SIGN}" in drawing


def test_the_chart_shows_memory_where_a_row_has_it(saved, tmp_path):
    report = json.loads(saved.read_text())
    report["results"][0]["measured"] |= {"gradkit_bytes": 4 << 20, "fastest_peer_bytes": 300 << 20}
    steps, chart = tmp_path / "steps.json", tmp_path / "chart.svg"
    steps.write_text(json.dumps(report))
    assert main(["bench", "--load", str(steps), "--plot", str(chart)]) == 0
    drawing = chart.read_text(encoding="utf-8")
    assert "4.0 MiB / 300 MiB" in drawing
    assert "75.0\N{MULTIPLICATION SIGN}" in drawing


def test_missing_and_broken_peers_are_named(tmp_path, monkeypatch, capsys):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    (tmp_path / "jax.py").write_text("raise OSError('no such library')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    assert main([*QUICK, "--suite", "main,torch", "p=3"]) == 0
    output, progress = capsys.readouterr()
    assert "[1/3] cdist, p = 3, float32" in progress
    assert "Peer 'eager' missing: torch is not installed" in output
    assert "Peer 'compiled' missing: torch is not installed" in output
    assert "Peer 'jax' failed: OSError: no such library" in output
    assert "skipped" in output


def test_a_row_that_kills_its_process_fails_and_the_rest_go_on(tmp_path, monkeypatch, capsys):
    (tmp_path / "jax.py").write_text("import os; os._exit(3)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    options = ["--suite", "main,memory", "--peers", "jax", "--allocator", "default", "--json"]
    assert main([*QUICK, "narrow", *options]) == 1
    killed, survivor = json.loads(capsys.readouterr().out)["results"]
    assert killed["verdict"] == "FAILED"
    assert killed["measured"] == {"failure": "the process ended with status 3"}
    assert "failure" not in survivor["measured"]


@pytest.mark.parametrize(
    ("words", "count"),
    [
        ([], 21),
        (["swiglu"], 4),
        (["cdist p=1"], 1),
        (["p = 1.7"], 1),
        (["float16"], 3),
        (["unfold bfloat16", "grouped, dense"], 2),
    ],
)
def test_filters(words, count, capsys):
    assert main(["bench", "--list", *words]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 2 + count


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["softmax"], "no row of main matches 'softmax'"),
        (["Sinkhorn"], "no row of main matches 'Sinkhorn'; try --suite steps"),
        (["--suite", "main,fast"], "--suite has 'fast'"),
        (["--peers", "numba"], "--peers has 'numba'"),
        (["--rounds", "0"], "--rounds is 0"),
        (["--scale", "nan"], "--scale is nan"),
        (["--plot", "chart.doc"], "--plot is chart.doc"),
        (["--json", "no/such/results.json"], "cannot write no/such/results.json"),
        (["--load", "no-such.json"], "no-such.json"),
        (["--load", __file__], "does not hold the results"),
    ],
)
def test_a_bad_option_is_one_line(arguments, message, capsys):
    assert main(["bench", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_aclnn_rows_run_through_c_and_python(tmp_path):
    path = tmp_path / "results.json"
    assert main([*QUICK, "--suite", "aclnn", "--peers", "none", "--json", str(path)]) == 0
    results = json.loads(path.read_text())["results"]
    assert len(results) == 4
    for result in results:
        assert result["measured"]["value"] > 0
        assert "gradkit.aclnn" in result["measured"]["detail"]
