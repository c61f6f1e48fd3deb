"""A simulated shop in two languages, whose queries have function words, shared adjectives and planted synonyms."""

from random import Random

import polars as pl

from clickwise.events.discounts import Discounts
from clickwise.io.reader import open_log
from clickwise.retrieval.catalogue import Catalogue
from clickwise.retrieval.learn import learn_matching
from clickwise.schema.config import LogConfig
from tests.retrieval.selecting import select

FUNCTION_WORDS = {"fr": ["de", "pour", "en", "avec"], "de": ["für", "mit", "aus", "zum"]}
CATEGORIES = 24


def shares(seed, rows):
    """Of the ads placed, those of another category; of synonyms, those found; and the ads for a bare function word."""
    random = Random(seed)

    def word():
        return "".join(random.choice("bdfgklmprtv") + random.choice("aiou") for _ in range(3)) + "k"

    adjectives = {language: [word() for _ in range(6)] for language in FUNCTION_WORDS}
    # No keyword has the synonym. A category's queries favour one function word.
    kinds = [
        {
            "language": language,
            "noun": word(),
            "synonym": word(),
            "uses": [word() for _ in range(3)],
            "link": random.choice(links),
        }
        for language, links in FUNCTION_WORDS.items()
        for _ in range(CATEGORIES // 2)
    ]
    ads = [
        {
            "ad": f"{number}-{at}",
            "language": kind["language"],
            "keyword": keyword,
            "title": keyword,
            "bid": random.random(),
        }
        for number, kind in enumerate(kinds)
        for at, keyword in enumerate(
            [kind["noun"]] * 3 + [f"{kind['noun']} {kind['link']} {use}" for use in kind["uses"]]
        )
    ]

    def search():
        number = random.choices(range(CATEGORIES), [1 / (1 + at % (CATEGORIES // 2)) for at in range(CATEGORIES)])[0]
        kind = kinds[number]
        words = [kind["synonym"] if random.random() < 0.3 else kind["noun"]]
        if random.random() < 0.7:
            link = kind["link"] if random.random() < 0.8 else random.choice(FUNCTION_WORDS[kind["language"]])
            words += [link, random.choice(kind["uses"])]
        return number, " ".join(words + random.sample(adjectives[kind["language"]], random.random() < 0.3))

    log = []
    for number, query in (search() for _ in range(rows)):
        ad = ads[6 * number + random.randrange(6)] if random.random() < 0.9 else random.choice(ads)
        click = random.random() < (0.12 if ad["ad"].startswith(f"{number}-") else 0.01)
        log.append({"query": query, "keyword": ad["keyword"], "title": ad["title"], "click": click})
    with open_log(pl.DataFrame(log), LogConfig()) as opened:
        catalogue = Catalogue(pl.DataFrame(ads), LogConfig(), learn_matching(opened, Discounts()))

    def placed(query):
        return [int(ad["ad"].partition("-")[0]) for ad in select(catalogue, query).ads[:4]]

    wrong = [found != number for number, query in (search() for _ in range(1000)) for found in placed(query)]
    synonyms = [
        number in placed(f"{kind['synonym']} {kind['link']} {kind['uses'][0]}") for number, kind in enumerate(kinds)
    ]
    bare = sum(len(placed(link)) for links in FUNCTION_WORDS.values() for link in links)
    return sum(wrong) / len(wrong), sum(synonyms) / len(synonyms), bare
