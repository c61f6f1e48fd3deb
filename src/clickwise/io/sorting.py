"""Sorting more rows than fit in memory, with DuckDB."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import polars as pl

# With less, DuckDB may fail and not spill.
MIN_MEMORY, MEMORY_PER_THREAD = 256 << 20, 125 << 20


def sorted_frames(
    frames: Iterable[pl.DataFrame], by: Sequence[str], rows: int, memory: int, scratch: Path
) -> Iterator[pl.DataFrame]:
    """The rows in order, in frames of about `rows` rows. Equal keys stay together."""
    import duckdb

    frames = iter(frames)
    first = next(frames)
    # DuckDB ignores the case of names, and has other types.
    names = {name: f"c{place}" for place, name in enumerate(first.columns)}
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        # Through files, so that no thread of DuckDB's calls into Python.
        for number, frame in enumerate(chain([first], frames)):
            _as_stored(frame.rename(names)).write_parquet(Path(folder, f"{number}.parquet"), compression="lz4")
        memory = max(memory, MIN_MEMORY)
        threads = min(pl.thread_pool_size(), memory // MEMORY_PER_THREAD)
        settings = {"memory_limit": f"{memory}B", "temp_directory": folder, "threads": str(threads)}
        offline = dict.fromkeys(("autoinstall_known_extensions", "autoload_known_extensions"), "false")
        with duckdb.connect(config={**settings, **offline}) as database:
            files = [str(file) for file in Path(folder).glob("*.parquet")]
            ordered = database.read_parquet(files).order(", ".join(names[name] for name in by))
            rest = first.clear()
            for batch in ordered.to_arrow_reader(max(rows, 2048)):
                frame = pl.concat([rest, _restored(pl.DataFrame(batch), first.schema)])
                is_last = frame.select(pl.all_horizontal(pl.col(by) == pl.col(by).last())).to_series()
                rest = frame.filter(is_last)
                yield from [frame.filter(~is_last)] * (len(rest) < len(frame))
            yield rest


def _as_stored(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(pl.selectors.temporal().to_physical(), pl.selectors.by_dtype(pl.Int128).cast(pl.String))


def _restored(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    return pl.DataFrame({name: column.cast(kind) for column, (name, kind) in zip(frame, schema.items(), strict=True)})
