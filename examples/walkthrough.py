"""Clickwise from Python, on a simulated log. It writes `model/` and `report/` in the current folder."""

import polars as pl

import clickwise
from clickwise.serving import Engine
from clickwise.simulate import Scenario, simulate

# Your own log may be a path, a glob, or a Polars, pandas or Arrow table.
log = simulate(Scenario(users=2000)).drop("truth")
is_early = pl.col("time") < log["time"][len(log) * 2 // 3]
early, later = log.filter(is_early), log.filter(~is_early)

clickwise.train(early).save("model")
model = clickwise.load("model")

# One probability for each row: at its own position, and as if it were first on the page.
print(later.select("ad", "position", pclick=model.predict(later), at_top=model.predict(later, position="ML-1")).head())

report = model.evaluate(later)
report.write("report")
print("RIG:", report.metrics["models"]["auto"]["rig"])
print(clickwise.explain(model, later, row=0))

# Carry the model over the later days, and run an auction on it.
with Engine(clickwise.update(model, later)) as engine:
    ads = later.select("ad", "advertiser", "title", "bid").unique("advertiser").head(5).to_dicts()
    page = engine.auction({"user": "u1", "query": later["query"][0], "ads": ads, "slots": ["ML-1", "ML-2"]})
    engine.events([page, {"type": "click", "page": page["page"], "ad": page["ads"][0]["ad"]}])
    print([(ad["ad"], ad["pclick"], ad["price"]) for ad in page["ads"]])
