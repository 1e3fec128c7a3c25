import errno

import pytest

from static_ros.errors import InputError, WriteError
from static_ros.files import atomic_path, escape_spreadsheet_cell, write_atomically


def test_a_full_disk_is_named_and_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "depth.npy"
    write_atomically(path, "earlier")
    with pytest.raises(WriteError, match=r"depth\.npy: the disk is full"), atomic_path(path) as partial:
        partial.write_text("torn")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("depth.npy", "earlier")]


def test_a_folder_appears_only_when_it_is_whole(tmp_path):
    with atomic_path(tmp_path / "model") as partial:
        partial.mkdir()
        (partial / "graph").touch()
        assert not (tmp_path / "model").exists()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["graph", "model"]


def test_a_missing_input_is_not_blamed_on_the_output(tmp_path):
    with pytest.raises(FileNotFoundError, match="input"), atomic_path(tmp_path / "out"):
        (tmp_path / "input").read_bytes()
    with pytest.raises(WriteError, match="nowhere/out: No such file"):
        write_atomically(tmp_path / "nowhere/out", b"")


@pytest.mark.parametrize(("name", "cell"), [("=1+1", "'=1+1"), ("@A1", "'@A1"), ("-2+3", "'-2+3"), ("a=1", "a=1")])
def test_a_name_is_never_a_formula(name, cell):
    assert escape_spreadsheet_cell(name) == cell


def test_each_front_end_spells_the_options_of_a_remedy():
    error = InputError("no calibration", "Give {hfov}.").add_context("{odd}.mp4")
    assert isinstance(error, InputError)
    assert str(error) == "{odd}.mp4: no calibration. Give hfov."
    assert error.format_message("--{}".format) == "{odd}.mp4: no calibration. Give --hfov."
