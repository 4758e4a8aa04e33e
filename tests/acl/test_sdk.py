"""`gradkit sdk`: the folder that it makes, and the folders that it leaves alone."""

import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from gradkit._cli import main
from gradkit._installed import ACL_LIBRARY


def contents(folder):
    return {
        path: path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()
        for path in folder.rglob("*")
    }


def test_clients_build_and_run(tmp_path):
    command = tmp_path / "gradkit"
    command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m gradkit "$@"\n')
    command.chmod(0o755)
    script = Path(__file__).parents[2] / "scripts" / "check_sdk.py"
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    subprocess.run([sys.executable, script, command], env=os.environ | {"PATH": path}, check=True)


@pytest.mark.skipif(sys.platform == "darwin", reason="its variable has another name")
@pytest.mark.parametrize("before", [{}, {"LD_LIBRARY_PATH": "/earlier"}], ids=["unset", "set"])
def test_it_prints_how_to_set_the_variables(tmp_path, monkeypatch, capsys, before):
    name = "it's a $folder `too`/sdk"
    monkeypatch.chdir(tmp_path)
    assert main(["sdk", name]) == 0
    script = (
        capsys.readouterr().out + "printenv ASCEND_HOME_PATH ASCEND_TOOLKIT_HOME LD_LIBRARY_PATH"
    )
    printed = subprocess.check_output(["sh", "-euc", script], env=before, cwd="/", text=True)
    folder = str(tmp_path.resolve() / name)
    assert printed.splitlines() == [folder, folder, ":".join([f"{folder}/lib64", *before.values()])]


def test_running_again_mends_its_links_and_keeps_other_files(tmp_path):
    assert main(["sdk", str(tmp_path)]) == 0
    (tmp_path / "lib64" / "notes.txt").write_text("mine")
    made = contents(tmp_path)
    link = tmp_path / "lib64" / f"libopapi{ACL_LIBRARY.suffix}"
    link.unlink()
    link.symlink_to(tmp_path / "an earlier installation")
    (tmp_path / "include").unlink()
    assert main(["sdk", str(tmp_path)]) == 0
    assert contents(tmp_path) == made


def another_toolkit(folder):
    folder.mkdir()
    (folder / "set_env.sh").write_text("theirs")


def with_own_headers(folder):
    assert main(["sdk", str(folder)]) == 0
    (folder / "include").unlink()
    (folder / "include").mkdir()


def with_linked_libraries(folder):
    assert main(["sdk", str(folder)]) == 0
    (folder / "lib64").symlink_to((folder / "lib64").rename(folder.with_name("elsewhere")))


@pytest.mark.parametrize(
    ("name", "prepare", "words"),
    [
        ("sdk", another_toolkit, "was not made by this command"),
        ("sdk", Path.touch, "is a file"),
        ("sdk", with_own_headers, "include is not what this command made"),
        ("sdk", with_linked_libraries, "lib64 is not what this command made"),
        ("a:b", id, "has a ':'"),
        ("", id, "DIR is empty"),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, monkeypatch, capsys, name, prepare, words):
    monkeypatch.chdir(tmp_path)
    prepare(tmp_path / name)
    before = contents(tmp_path)
    assert main(["sdk", name]) == 1
    assert words in capsys.readouterr().err
    assert contents(tmp_path) == before
