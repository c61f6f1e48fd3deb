"""What pyproject.toml lets an installer choose."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIRED = {each.name: each for each in map(Requirement, PROJECT["dependencies"])}
PINNED = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line)


def test_the_numpy_that_overflows_on_deletion_is_ruled_out():
    assert "2.0.0" not in REQUIRED["numpy"].specifier and PINNED["numpy"] in REQUIRED["numpy"].specifier


def test_time_zones_are_installed_on_every_system():
    assert REQUIRED["tzdata"].marker is None and PINNED["tzdata"] in REQUIRED["tzdata"].specifier


def test_no_minor_release_of_ray_is_allowed_beyond_the_tested_one():
    (ray,), tested = map(Requirement, PROJECT["optional-dependencies"]["ray"]), Version(PINNED["ray"])
    assert tested in ray.specifier and f"{tested.major}.{tested.minor + 1}" not in ray.specifier
