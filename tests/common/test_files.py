import os
import subprocess
import sys

import pytest

from pricing.common.files import check_distinct_paths, open_atomic_path, read_text, write_files
from tests.support.processes import ROOT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        'title = "crème brûlée à 3 €"\n',
        "a = 1\n",
        "a,b\nAçaí,1\nPâté,2\n½,3\n",
        "name = 'Müsli'\n",
        "a,price,units\nx,$3,1\ny,€4,1\n",
    ],
)
def test_text_reads_the_same_in_every_usual_encoding(tmp_path, encoding, text):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "file", limit=1000) == text


def test_a_failed_write_keeps_the_old_file_and_leaves_no_temporary_file(tmp_path):
    path = tmp_path / "sheet.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), open_atomic_path(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_no_file_of_a_set_is_replaced_unless_all_can_be(tmp_path):
    (tmp_path / "first").write_text("old")
    (tmp_path / "second").mkdir()
    with pytest.raises(ValueError, match="second"):
        write_files({tmp_path / "first": "new", tmp_path / "second": "new"})
    assert (tmp_path / "first").read_text() == "old"


def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "state.json"
    path.touch(mode=0o600)
    write_files({path: "new"})
    assert path.stat().st_mode & 0o777 == 0o600


def test_an_input_is_recognised_under_another_name(tmp_path):
    (tmp_path / "sales.csv").touch()
    (tmp_path / "link.csv").symlink_to(tmp_path / "sales.csv")
    with pytest.raises(ValueError, match="also an input"):
        check_distinct_paths([tmp_path / "link.csv"], [tmp_path / "sales.csv"])


@pytest.mark.parametrize("output", ["new/../data/sales.csv", "data/prices.csv"])
def test_an_output_may_not_replace_or_join_the_inputs(tmp_path, output):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "sales.csv").touch()
    with pytest.raises(ValueError, match="input"):
        check_distinct_paths(
            [tmp_path / output], [[tmp_path / "data/sales.csv", tmp_path / "data"]]
        )


@pytest.mark.skipif(getattr(os, "geteuid", lambda: 1)() != 0, reason="only root can set an owner")
def test_a_replaced_file_keeps_its_owner_and_group(tmp_path):
    (path := tmp_path / "sheet.csv").touch()
    os.chown(path, 1234, 5678)
    write_files({path: "new"})
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_the_directory_is_synced_after_the_file(tmp_path, monkeypatch):
    inodes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: inodes.append(os.fstat(descriptor).st_ino))
    write_files({tmp_path / "sheet.csv": "new"})
    assert inodes[-2:] == [(tmp_path / "sheet.csv").stat().st_ino, tmp_path.stat().st_ino]


def test_a_killed_writer_is_cleaned_up_and_a_live_one_is_not(tmp_path):
    path = tmp_path / "sheet.csv"
    program = (
        "import os, sys; from pricing.common.files import open_atomic_path\n"
        "with open_atomic_path(sys.argv[1]): os._exit(9)"
    )
    with open_atomic_path(path) as temporary:
        temporary.write_text("live")
        subprocess.run([sys.executable, "-c", program, path], cwd=ROOT, check=False)
        assert len(list(tmp_path.iterdir())) == 2
        write_files({path: "other"})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["live"]
