import os
import stat

from interrupts import at_every_line
from sinkwell._output_file import replacing


def write(path):
    with replacing(path) as partial, partial.open("w") as file:
        file.write("new, ")
        file.write("and whole")


def test_an_interrupt_at_any_line_leaves_the_old_file_or_the_new(tmp_path):
    def prepare():
        (tmp_path / "file").write_text("old")
        return tmp_path / "file"

    def check(path):
        assert path.read_text() in ("old", "new, and whole")

    assert at_every_line(prepare, write, check)


def test_a_link_and_the_files_permissions_stay(tmp_path):
    (file := tmp_path / "file").touch(0o600)
    (tmp_path / "link").symlink_to(file)
    write(tmp_path / "link")
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new, and whole", 0o600)


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write(pipe)
    assert os.read(reader, 99) == b"new, and whole"
    os.close(reader)


def test_the_new_file_is_on_the_disk_before_the_old_one_goes(tmp_path, monkeypatch):
    (file := tmp_path / "file").write_text("old")
    seen = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: seen.append((os.pread(fd, 99, 0), file.read_text()))
    )
    write(file)
    assert seen == [(b"new, and whole", "old")]
