import msgspec
import pytest

from clickwise.config import make_config
from clickwise.errors import UserError
from clickwise.schema.config import LogConfig
from clickwise.system.settings import convert_settings, read_settings


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    log: LogConfig = msgspec.field(default_factory=LogConfig)
    seed: int = 0


def test_nested_tables_are_read_from_a_file_that_notepad_saved(tmp_path):
    text = 'seed = 3\r\n[log]\r\nfeatures = ["a"]\r\n[[log.tables]]\r\npath = "ads.csv"\r\nkey = "ad"\r\n'
    (tmp_path / "c.toml").write_bytes(text.encode("utf-8-sig"))
    settings = read_settings(tmp_path / "c.toml", Settings)
    assert (settings.seed, settings.log.features) == (3, ("a",))
    assert settings.log.relative_to(tmp_path).tables[0].path == str(tmp_path / "ads.csv")
    assert msgspec.json.decode(msgspec.json.encode(settings.log), type=LogConfig) == settings.log


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"sead": 1}, "'sead'. Did you mean 'seed'"),
        ({"log": {"seperator": ";"}}, "'log.seperator'. Did you mean 'separator'"),
        ({"log": {"tables": [{"pth": "a"}]}}, "'log.tables.pth'. Did you mean 'path'"),
        ({"log": {"clicks": {"path": "a", "keys": []}}}, "Did you mean 'key'"),
        ({"separator": ";"}, r"belongs directly under \[log\]"),
        ({"log": {"columns": {"usr": "uid"}}}, "Did you mean 'user'"),
        ({"log": {"unknown": {"usre": [0]}}}, "Did you mean 'user'"),
        ({"log": {"time_zone": "Europe/Berln"}}, "Did you mean 'Europe/Berlin'"),
        ({"log": {"time_format": "YYYY-MM-DD"}}, "must be a pattern"),
        ({"log": {"encoding": "klingon"}}, "not an encoding"),
        ({"log": {"separator": "\\t"}}, "one character"),
        ({"log": {"features": ["position"]}}, "is a role"),
        ({"log": {"features": ["a"], "numeric": ["a"]}}, "more than once"),
        ({"seed": "x"}, "Expected `int`.*`seed`"),
    ],
)
def test_mistakes_are_named(mapping, message):
    with pytest.raises(UserError, match=f"^here: .*{message}"):
        convert_settings(mapping, Settings, "here")


def test_unreadable_files_are_named(tmp_path):
    with pytest.raises(UserError, match="Cannot read"):
        read_settings(tmp_path / "c.toml", Settings)
    (tmp_path / "c.toml").write_text("seed = \n")
    with pytest.raises(UserError, match=r"not valid TOML.*line 1"):
        read_settings(tmp_path / "c.toml", Settings)


def test_a_suggestion_ends_the_message():
    with pytest.raises(UserError, match=r"Did you mean 'hidden'\?$"):
        make_config({"network": {"hiden": 3}})
