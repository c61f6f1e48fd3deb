import math

import numpy as np
import pytest

from clickwise.events.records import Facts
from clickwise.kernels.jit import fingerprint, kernel
from clickwise.kernels.matrix import Matrix, multiply
from clickwise.kernels.scalar import decay, fixed, log2, mix, uniforms
from clickwise.kernels.simd import LANES, load, store
from clickwise.models.network.dense import tanh


@kernel
def product(c, start, a, b, rows, depth, columns, transposed):
    a, b = Matrix(a, 0, a.shape[1]), Matrix(b, 0, columns)
    multiply(Matrix(c, 0, columns), Matrix(start, 0, 0), a, b, (rows, depth, columns), transposed)


@kernel
def functions(values, out):
    for index in range(len(values)):
        out[0, index], out[1, index] = log2(values[index]), decay(values[index])
        out[2, index] = fixed(values[index] - 20)


@kernel
def squash(values):
    for at in range(0, len(values), LANES):
        store(values, at, tanh(load(values, at)))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 1, 16), (3, 7, 32), (4, 16, 48), (37, 50, 96)])
def test_a_product_equals_numpys(rows, depth, columns, transposed):
    random = np.random.default_rng(0)
    a, b, bias = (random.normal(size=shape).astype("f4") for shape in ((rows, depth), (depth, columns), columns))
    c = np.full((rows + 1, columns), 7, "f4")
    product(c, bias, a.T.copy() if transposed else a, b, rows, depth, columns, transposed)
    assert c[:rows] == pytest.approx(a @ b + bias, abs=1e-4)
    assert (c[rows] == 7).all()


def test_fast_functions_are_as_close_as_they_say():
    values = np.geomspace(1e-6, 59, 4000).astype("f4")
    out = np.empty((3, len(values)))
    functions(values, out)
    assert out[0] == pytest.approx(np.log2(values), abs=0.002)
    assert out[1] == pytest.approx(np.exp2(-values.astype(float)), rel=1e-4)
    assert out[2] == pytest.approx(np.clip((values - 20) * 1024, -32000, 32000), abs=0.51)
    points = np.linspace(-12, 12, 100 * LANES, dtype="f4")
    squash(squashed := points.copy())
    assert squashed == pytest.approx(np.tanh(points), abs=1e-4)


def test_mixing_equals_plain_integer_arithmetic():
    def plain(a, b):
        x = (a * 0x9E3779B97F4A7C15 + b) % 2**64
        x = (x ^ x >> 32) * 0xD6E8FEB86659FD93 % 2**64
        return x ^ x >> 29

    compiled = kernel(lambda a, b: mix(a, b))
    for a, b in [(0, 1), (1, 0), (2**64 - 1, 2**53 + 1), (2**63, 12345)]:
        assert compiled(np.uint64(a), np.uint64(b)) == plain(a, b)


def test_draws_are_uniform_and_follow_the_seed():
    first, second = (uniforms(np.arange(50_000), seed) for seed in (0, 1))
    assert np.histogram(first, 10, (0, 1))[0] == pytest.approx([5000] * 10, abs=4 * math.sqrt(5000))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02


def test_a_cached_kernel_goes_stale_with_a_module_that_it_imports(tmp_path, monkeypatch):
    monkeypatch.setattr("clickwise.kernels.jit.PACKAGE", tmp_path)
    (caller := tmp_path / "caller.py").write_text("from clickwise.callee import f\n")
    digests = set()
    for text in ("f = 1", "f = 2"):
        (tmp_path / "callee.py").write_text(text)
        fingerprint.cache_clear()
        digests.add(fingerprint(str(caller)))
    fingerprint.cache_clear()
    assert len(digests) == 2


def test_packed_records_are_those_that_numpy_makes():
    expected = np.zeros(2, Facts)
    expected[["time", "weight", "top_slot", "earlier"]] = [(-5, 0.1, 3, 2**32 - 1), (2**62, 7, -1, 0)]
    pack = Facts.packer("time", "weight", "top_slot", "earlier")
    assert np.frombuffer(pack(-5, 0.1, 3, 2**32 - 1) + pack(2**62, 7, -1, 0), Facts).tolist() == expected.tolist()
