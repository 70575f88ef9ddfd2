import codecs
import gzip

import pytest

import sinkwell as sw
from sinkwell.cli.shared.text_file import read_text

TEXT = "Café “naïve” text,\n\nin two paragraphs.\n"


@pytest.fixture
def read(tmp_path):
    def read(data, encoding=None):
        (tmp_path / "text").write_bytes(data)
        return read_text(tmp_path / "text", encoding)

    return read


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (b"", "cp1252"),
        (b"", "utf-16-le"),
        (b"", "utf-16-be"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
        (codecs.BOM_UTF32_BE, "utf-32-be"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, mark, encoding, line_end):
    assert read(mark + TEXT.replace("\n", line_end).encode(encoding)) == TEXT


def test_accents_saved_apart_from_their_letters_are_composed(read):
    assert read("Cafe\u0301".encode()) == "Caf\xe9"


def test_guessing_latin_1_is_announced(read, capsys):
    assert read("Größe à".encode("latin-1")) == "Größe à"
    assert "reading it as Latin-1" in capsys.readouterr().err


@pytest.mark.parametrize("text", ["»Ich weiß«. »Groß«", "«CAFÉ» and «THÉ»", "„ich weiß“ und"])
def test_latin_1_that_is_partly_valid_utf_8_by_chance_is_still_latin_1(read, text):
    assert read(text.encode("cp1252")) == text


@pytest.mark.parametrize(
    "text",
    ["café", "25°C", "½ cup", "5 €", "100 µm ± 3", "non è cambiata", "x " * 150_000 + "née."],
    ids=lambda text: text[-14:],
)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_one_character_beyond_ascii_is_enough(read, capsys, text, encoding):
    assert read(text.encode(encoding)) == text
    assert bool(capsys.readouterr().err) == (encoding == "cp1252")


@pytest.mark.parametrize("text", ["\x1b[31mred\x1b[0m\n", "1+AGE- ~{abc~}", "# coding: latin-1\né"])
def test_utf_8_is_utf_8_whatever_it_looks_like(read, text):
    assert read(text.encode()) == text


def test_a_file_that_is_partly_utf_8_is_announced_with_the_garbled_place(read, capsys):
    read("Déjà vu. ".encode("latin-1") * 50 + "A naïve line.".encode())
    notice = capsys.readouterr().err
    assert "A naÃ¯ve line" in notice
    assert "in UTF-8 or another encoding comes out garbled" in notice


def test_another_script_needs_its_encoding_named(read, capsys):
    text = "Все счастливые семьи похожи друг на друга"  # noqa: RUF001
    read(text.encode("cp1251"))
    assert "--encoding" in capsys.readouterr().err
    assert read(text.encode("cp1251"), "cp1251") == text
    with pytest.raises(sw.ArgumentError, match="not a text encoding"):
        read(b"text", "base64")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (codecs.BOM_UTF8 + b" \r\n", "is empty"),
        ("naïve café é".encode()[:-1], "not valid utf-8 at byte 13"),
        ("“a” ".encode() + b"caf\xe9 au lait", "not valid utf-8 at byte 11"),
        (TEXT.encode("utf-16")[:-1], "not valid utf-16"),
        (bytes(range(256)), "control bytes"),
        ("Привет".encode("utf-16-le"), "control bytes"),
        (b"one line, and\0 a second that is long enough", "NUL"),
        (b"{\\rtf1 text}", "rich text"),
        (gzip.compress(b"text"), "gzip"),
        (b"%PDF-1.7", "a PDF"),
    ],
)
def test_what_cannot_be_read_as_text_names_the_cause(read, data, words):
    with pytest.raises(sw.FormatError, match=words):
        read(data)
