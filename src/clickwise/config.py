"""clickwise.toml."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import msgspec

from clickwise.errors import UserError
from clickwise.features.config import FeatureConfig
from clickwise.models.config import StatedNetwork, TreeConfig
from clickwise.schema.config import LogConfig
from clickwise.system.settings import convert_settings, read_settings

DEFAULT_MEMORY = "2GB"


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    model: str = "auto"
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0
    # The share of unclicked rows that networks and trees learn from.
    negative_rate: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    # The parts, by user, that `train` splits the log into. Unless it is stated, it follows the cores and the rows.
    shards: Annotated[int, msgspec.Meta(ge=1, le=1024)] | None = None
    log: LogConfig = LogConfig()
    features: FeatureConfig = FeatureConfig()
    network: StatedNetwork = StatedNetwork()
    trees: TreeConfig = TreeConfig()


ConfigSource = Config | Mapping[str, Any] | str | PathLike[str] | None


def make_config(
    source: ConfigSource = None,
    *,
    model: str | None = None,
    seed: int | None = None,
    columns: Mapping[str, str] | None = None,
    features: Any = (),
    numeric: Any = (),
    vectors: Any = (),
    skip_bad_rows: bool = False,
) -> Config:
    """Settings from a TOML file or a mapping like one. The other arguments add to them, and win."""
    if isinstance(source, str | PathLike):
        config = read_settings(Path(source), Config)
        source = msgspec.structs.replace(config, log=config.log.relative_to(Path(source).parent))
    elif not isinstance(source, Config):
        config = convert_settings(source or {}, Config, "The settings")
        source = msgspec.structs.replace(config, log=config.log.relative_to(Path.cwd()))
    settings = msgspec.to_builtins(source)
    settings |= {name: value for name, value in (("model", model), ("seed", seed)) if value is not None}
    log = settings["log"]
    log["columns"] = log.get("columns", {}) | dict(columns or {})
    log["skip_bad_rows"] = skip_bad_rows or source.log.skip_bad_rows
    for setting, names in (("features", features), ("numeric", numeric), ("vectors", vectors)):
        log[setting] = list(dict.fromkeys((*log.get(setting, ()), *split_names(names))))
    return convert_settings(settings, Config, "The settings")


def split_names(names: Any) -> list[str]:
    """Names from a list, or from text with commas."""
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else list(names or ())


def memory_bytes(size: str | int) -> int:
    """Bytes, from a number of them or from text such as 512MB."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])I?)?B?", str(size).strip().upper())
    if not found or (count := int(float(found[1]) * 1024 ** " KMGT".index(found[2] or " "))) < 1 << 20:
        raise UserError(f"'{size}' is not a memory budget. Give at least 1MB, such as 512MB or 4GB.")
    return count
