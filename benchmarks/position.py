"""The table of position bias in docs/methods.md: two equally good ads, one shown mostly first and one mostly last."""

from tests.training.test_position import CASES, top_scores, twins_log

MODELS = ("auto", "lr", "bing-nn")

if __name__ == "__main__":
    for case in CASES:
        scores = ([top_scores(twins_log(*case, seed), name) for seed in range(3)] for name in MODELS)
        ratios = ([low / high for high, low in seeds] for seeds in scores)
        print(*case, *(f"{min(found):.2f} to {max(found):.2f}" for found in ratios), sep=" | ", flush=True)
