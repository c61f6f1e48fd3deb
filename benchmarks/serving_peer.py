"""The usual way to serve an auction: FastAPI and LightGBM. Its features are ready-made, and looked up by ad id."""

import gc
import sys
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

TREES, LEAVES, FEATURES = 200, 63, 50
SLOTS = ("ML-1", "ML-2", "ML-3", "SB-1")


class Candidate(BaseModel):
    ad: str
    bid: float


class Request(BaseModel):
    user: str | None = None
    query: str
    ads: list[Candidate]


class Placed(BaseModel):
    ad: str
    position: str
    pclick: float
    price: float


class Page(BaseModel):
    ads: list[Placed]


def train(path: Path) -> None:
    """Full trees on simulated features, of which every one matters a little."""
    random = np.random.default_rng(0)
    x = random.normal(size=(50_000, FEATURES))
    clicks = x @ random.normal(size=FEATURES) / 5 + x[:, 0] * x[:, 1] + random.logistic(size=len(x)) > 3
    settings = {"objective": "binary", "num_leaves": LEAVES, "verbose": -1}
    lightgbm.train(settings, lightgbm.Dataset(x, clicks), TREES).save_model(path)


def serve(model: str, catalogue: str, port: str) -> None:
    app, booster = FastAPI(), lightgbm.Booster(model_file=model)
    row_of = {ad: row for row, ad in enumerate(pl.read_parquet(catalogue)["ad"])}
    features = np.random.default_rng(1).normal(size=(len(row_of), FEATURES)).astype(np.float32)

    @app.get("/healthz")
    async def health() -> str:
        return "ok"

    @app.post("/v1/auction")
    async def auction(request: Request) -> Page:
        ads = request.ads
        pclicks = booster.predict(features[[row_of[ad.ad] for ad in ads]], num_threads=1).tolist()
        ranked = sorted(((ad.bid * p, p, ad.ad) for ad, p in zip(ads, pclicks, strict=True)), reverse=True)
        placed = zip(SLOTS, ranked, ranked[1:], strict=False)
        return Page(ads=[Placed(ad=ad, position=at, pclick=p, price=rival[0] / p) for at, (_, p, ad), rival in placed])

    gc.freeze()
    uvicorn.run(app, port=int(port), log_level="warning", access_log=False, proxy_headers=False, server_header=False)


if __name__ == "__main__":
    serve(*sys.argv[1:])
