import polars as pl
import pytest

from clickwise.errors import UserError
from clickwise.retrieval.catalogue import Catalogue
from clickwise.retrieval.languages import language_codes
from clickwise.schema.config import LogConfig
from tests.retrieval.selecting import ids


@pytest.mark.parametrize(
    ("language", "keyword", "matching", "others"),
    [
        ("en", "[womens coat]", ["Women’s COATS", "ｗｏｍｅｎｓ coat"], ["women's red coat"]),
        ("en", "[c# book]", ["C# books", "c♯ book"], ["c book", "c++ book"]),
        ("en", "+asp .net", ["asp .NET course."], ["asp net"]),
        ("fr", "[l'oréal]", ["loreal", "L’Oreal", "l oreal"], []),
        ("French", "ordinateur", ["sac pour l'ordinateur", "ORDINATEURS"], ["ordinal"]),
        ("de-AT", "größe schuh", ["Schuhen Groesse 40", "GRÖSSE schuhe"], ["schuh"]),
        ("pl", "łóżko", ["lozko", "ŁÓŻKA"], []),
        ("el", "[καφές]", ["ΚΑΦΕΣ"], []),
        ("ru", "ёлка", ["елки"], []),
        ("ar", "كِتَاب", ["كتاب"], []),
        ("ja", "鞄", ["黒い鞄", "鞄 黒"], ["黒い靴"]),
        ("ja", "[東京 ホテル]", ["東京ホテル", "東 京　ﾎﾃﾙ"], ["東京のホテル"]),
        ("ja", "バス", ["夜行バス"], ["パス", "ハス"]),
        ("zh", "跑鞋", ["男 跑 鞋", "nike跑鞋"], ["鞋跑"]),
        ("th", '"รองเท้า"', ["รอง เท้า วิ่ง"], ["รองเทา"]),
    ],
)
def test_what_matters_in_a_keyword(language, keyword, matching, others):
    ads = pl.DataFrame({"ad": ["a", "b"], "keyword": [keyword, "zzz"], "bid": 1.0, "language": [language, None]})
    catalogue = Catalogue(ads, LogConfig())
    assert [query for query in (*matching, *others) if ids(catalogue, query)] == matching


def test_a_keyword_without_a_language_is_in_all_the_servers():
    ads = pl.DataFrame({"ad": ["de", "fr"], "keyword": ["[kleider]", "[chevaux]"], "bid": 1.0})
    english, both = (Catalogue(ads, LogConfig(), languages=language_codes(each)) for each in ("en", "de, FR"))
    assert not ids(english, "kleid") and (ids(both, "kleid"), ids(both, "cheval")) == ({"de"}, {"fr"})
    with pytest.raises(UserError, match="'elvish' is not a language"):
        language_codes("de,elvish")
