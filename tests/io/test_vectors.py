"""Vectors in files, and their components."""

import tomllib

import numpy as np
import polars as pl
import pytest

from clickwise.errors import UserError
from clickwise.events.ad_vectors import ENTRY_BYTES, AdVectors
from clickwise.events.encoder import Encoder, encode_frame
from clickwise.events.projection import Projection
from clickwise.features.config import FeatureConfig
from clickwise.features.design import design
from clickwise.io.propose import propose
from clickwise.io.reader import open_log
from clickwise.io.store import size_of
from clickwise.io.writer import write_table
from clickwise.schema.config import LogConfig, SideTable

CONFIG = LogConfig(vectors=("embedding",))
VECTORS = [[-0.1, 0.25, 3e-7], None, [1.0, -2.0, 0.0], [-0.1, 0.25, 3e-7]]
TABLE = pl.DataFrame({"ad": ["a", "b", "c", "a"], "click": [0, 1, 0, 1], "embedding": VECTORS})


def cells(vectors):
    return [None if vector is None else np.array(vector, "<f4").tobytes() for vector in vectors]


def read(source, config=CONFIG, **options):
    with open_log(source, config, **options) as log:
        return pl.concat(log.chunks(2))["embedding"].to_list()


def as_text(spell):
    return TABLE.with_columns(embedding=pl.Series([vector and spell(vector) for vector in VECTORS]))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("lists.parquet", TABLE.write_parquet),
        ("arrays.parquet", TABLE.cast({"embedding": pl.Array(pl.Float32, 3)}).write_parquet),
        ("log.jsonl", TABLE.write_ndjson),
        ("json.csv", as_text(str).write_csv),
        ("numpy.csv", as_text(lambda vector: str(np.array(vector))).write_csv),
        ("postgres.csv", as_text(lambda vector: f"{{{','.join(map(str, vector))}}}").write_csv),
        ("exported.csv", lambda path: write_table(TABLE, path)),
    ],
)
def test_every_form_gives_the_same_vectors(name, write, tmp_path):
    write(tmp_path / name)
    assert read(tmp_path / name) == cells(VECTORS)


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        ("[1, 2]", "has 2 numbers, where this field's vectors have 3"),
        ("[1, NaN, 2]", "holds NaN"),
        ("[1, null, 2]", "holds NaN"),
        ("[1, 1e99, 2]", "an infinity"),
        ("[1, x, 2]", "no number"),
        ("[1, , 2, 3]", "is not a vector"),
        ("[0,5; 1]", "is not a vector"),
        ("[[1], [2], [3]]", "is not a vector"),
        (str([0.5] * 1025), "limit of 1,024"),
    ],
)
def test_a_bad_vector_is_named_or_set_aside(bad, problem, tmp_path):
    table = as_text(str).with_columns(pl.col("embedding").fill_null(bad))
    with pytest.raises(UserError, match=f"row 2, column 'embedding'.*{problem}"):
        read(table)
    skipping = LogConfig(vectors=("embedding",), skip_bad_rows=True, bad_rows_folder=str(tmp_path))
    assert read(table, skipping) == cells(filter(None, VECTORS))


def test_a_later_log_must_have_the_models_size():
    with pytest.raises(UserError, match="has 3 numbers, where this field's vectors have 4"):
        read(TABLE, vector_sizes={"embedding": 4})


@pytest.mark.parametrize("memory", [1 << 30, 1 << 19])
def test_a_side_tables_vectors_are_held_once(memory, tmp_path):
    random = np.random.default_rng(0)
    vectors, ads = random.normal(size=(30, 1024)).astype(np.float32), random.integers(30, size=20_000)
    pl.DataFrame({"ad": range(30), "embedding": vectors}).write_parquet(tmp_path / "ads.parquet")
    config = LogConfig(vectors=("embedding",), tables=(SideTable(path=str(tmp_path / "ads.parquet"), key="ad"),))
    with open_log(pl.DataFrame({"ad": ads, "click": ads % 2}), config, memory=memory) as log:
        assert size_of(log.scan().collect()) < 100 * len(ads)
        assert next(log.chunks(100))["embedding"].to_list() == cells(vectors[ads[:100]])


def test_components_are_principal_scaled_together_and_the_same_in_any_chunk():
    random = np.random.default_rng(0)
    spreads = 5 * 0.8 ** np.arange(40)
    vectors = cells(7 + random.normal(size=(4000, 40)) * spreads @ np.linalg.qr(random.normal(size=(40, 40)))[0])
    projection = Projection.fit(vectors, of_ad=True)
    components = projection.components(vectors)
    assert components.mean(axis=0) == pytest.approx(0, abs=1e-5)
    assert components[:, 0].var() == pytest.approx(1, rel=1e-4)
    assert components.std(axis=0) == pytest.approx(spreads[:16] / 5, rel=0.06)
    assert np.array_equal(projection.components([None, vectors[9]]), [np.zeros(16), components[9]])
    assert Projection.fit(cells([[1, 1, 0], [2, 2, 0], [4, 4, 0]]), of_ad=True).width == 1


@pytest.mark.parametrize("owner", ["ad", "user"])
def test_only_a_vector_that_describes_the_ad_fills_its_later_rows(owner):
    table = pl.DataFrame({"ad": np.arange(200) % 5, "user": np.arange(200) % 7, "click": np.arange(200) % 2})
    vector = pl.concat_list(pl.col(owner), pl.col(owner) ** 2)
    with open_log(table.with_columns(embedding=pl.when(pl.row_index() < 150).then(vector)), CONFIG) as log:
        encoder = Encoder(design(log, FeatureConfig(), "standard"))
        found = np.concatenate([encode_frame(encoder, frame, shown=True).vectors for frame in log.chunks(64)])
    assert found[:150].any(axis=1).all()
    assert np.array_equal(found[150:], found[:50] * (owner == "ad"))


def test_the_ad_shown_longest_ago_makes_room(monkeypatch):
    monkeypatch.setattr("clickwise.events.ad_vectors.MAX_BYTES", 2 * (4 + ENTRY_BYTES))
    known, (one, two, three) = AdVectors(1), cells([[1], [2], [3]])
    known.fold([1, 2, 1, 3], [one, two, None, three])
    assert known.peek([1, 2, 3], [None] * 3) == [one, None, three]


@pytest.mark.parametrize("table", [TABLE, as_text(str)])
def test_init_proposes_vectors_and_sessions_and_takes_lists_of_ids_for_categories(table, tmp_path):
    table = table.with_columns(tags=pl.Series([[1, 2], [2, 3], [1, 3], [1, 2]]), session_id=pl.Series([1, 1, 2, 3]))
    propose(table, tmp_path / "clickwise.toml")
    proposed = tomllib.loads((tmp_path / "clickwise.toml").read_text())["log"]
    assert (proposed["vectors"], proposed["multi"]) == (["embedding"], ["tags"])
    assert proposed["columns"]["session"] == "session_id"
