"""Other spellings of one value give one score."""

import numpy as np
import polars as pl

import clickwise


def test_case_of_context_and_order_of_lists_change_no_score():
    rng = np.random.default_rng(0)
    device, ad = rng.choice(["phone", "télé"], 3000), rng.choice(["a", "A"], 3000)
    tags = [list(rng.permutation(["x", "y", "z"])[:2]) for _ in device]
    click = rng.random(3000) < 0.1 + 0.3 * (device == "phone") + 0.3 * (ad == "a")
    log = pl.DataFrame({"device": device, "ad": ad, "tags": tags, "click": click})
    model = clickwise.train(log, config={"log": {"multi": ["tags"]}})

    def score(device="phone", ad="a", tags=("x", "z")):
        return model.predict(pl.DataFrame({"device": [device], "ad": [ad], "tags": [list(tags)]}))[0]

    assert score() == score("Phone") == score("ＰＨＯＮＥ") == score(tags=("z", "x"))
    assert score("télé") == score("TE\u0301LE\u0301") < score() - 0.1
    assert score(ad="A") < score() - 0.1
