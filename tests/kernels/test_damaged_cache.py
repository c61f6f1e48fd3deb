import os
import subprocess
import sys

DAMAGES = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: content[:300] + bytes(len(content[300:1500])) + content[1500:],
}
KERNELS = "from clickwise.kernels.jit import kernel\n" + "".join(
    f"@kernel\ndef {name}(x): return x + 1\nprint({name}(1), {name}(0.5), len({name}.stats.cache_hits))\n"
    for name in DAMAGES
)


def test_a_damaged_cache_heals(tmp_path):
    (tmp_path / "sums.py").write_text(KERNELS)

    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, tmp_path / "sums.py"], env=environment, text=True)

    assert run() == "2 1.5 0\n" * 3
    for name, damage in DAMAGES.items():
        for file in (tmp_path / "cache").rglob(f"*{name}-*"):
            file.write_bytes(damage(file.read_bytes()))
    assert run() == "2 1.5 0\n" * 3
    assert run() == "2 1.5 2\n" * 3
