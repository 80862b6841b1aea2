from contextlib import closing

import pytest

from signoff import SignoffError
from signoff.desk.search import PASSAGE_CHARACTERS, KnowledgeBase, Passage, knowledge_folder


@pytest.fixture
def bundled(monkeypatch):
    monkeypatch.delenv("SIGNOFF_KNOWLEDGE", raising=False)
    with closing(KnowledgeBase(knowledge_folder())) as knowledge:
        yield knowledge


def search(folder, query):
    with closing(KnowledgeBase(folder)) as knowledge:
        return knowledge.search(query)


@pytest.mark.parametrize(
    ("query", "source", "words"),
    [
        ("退款", "refunds.zh.md", "7 天"),
        ("退款多久到账？", "refunds.zh.md", "3 到 5 个工作日"),
        ("密码忘了怎么办", "support.zh.md", "验证码"),
        ("票", "support.zh.md", "发票"),
        ("What is your refund policy?", "refunds.en.md", "within 7 days"),
        ("ＲＥＦＵＮＤＩＮＧ", "refunds.en.md", "3 to 5 working days"),
        ("my parcel was damaged", "shipping.en.md", "replacement"),
        ('invoice" OR NEAR(* -title:\0', "support.en.md", "90 days"),
    ],
)
def test_the_best_passage_comes_first(bundled, query, source, words):
    best = bundled.search(query)[0]
    assert best.source == source
    assert words in best.text


@pytest.mark.parametrize("query", ["", "?*", "what is the", "zebra", "量子力学"])
def test_a_query_that_matches_nothing_finds_nothing(bundled, query):
    assert bundled.search(query) == []


def test_the_users_own_folder_is_searched_with_its_subfolders(tmp_path, monkeypatch):
    for name in ["it/网络/VPN.MD", ".trash/old.md", "._resource-fork.md", "notes.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("连不上VPN时请重启。", encoding="utf-8")
    monkeypatch.setenv("SIGNOFF_KNOWLEDGE", str(tmp_path))
    assert search(knowledge_folder(), "vpn") == [
        Passage("it/网络/VPN.MD", "VPN", "连不上VPN时请重启。")
    ]


@pytest.mark.parametrize(
    "article",
    [
        "# Wi-Fi\n\n## Guests\n\nAsk at reception.\n",
        "\ufeff# Wi-Fi\r\n\r\n## Guests ##  \r\nAsk at reception.  ",
        "---\ntitle: Wireless\n---\n\nWi-Fi\n=====\n\nGuests\n------\nAsk at reception.\n",
        "# Wi-Fi\n## Staff\n```\n# not a heading\n```\n### Laptops\n## Guests\nAsk at reception.",
    ],
)
def test_an_article_reads_the_same_however_it_was_saved(tmp_path, article):
    (tmp_path / "a.md").write_bytes(article.encode())
    assert search(tmp_path, "reception") == [Passage("a.md", "Wi-Fi / Guests", "Ask at reception.")]


def test_a_long_article_gives_the_passage_that_matches(tmp_path):
    (tmp_path / "a.md").write_text("Nothing here. " * 2000 + "The needle. " + "Or here. " * 2000)
    [found] = search(tmp_path, "needle")
    assert "The needle." in found.text
    assert len(found.text) <= PASSAGE_CHARACTERS


def test_an_article_in_another_encoding_is_named(tmp_path):
    (tmp_path / "gbk.md").write_bytes("# 退款政策".encode("gbk"))
    with pytest.raises(SignoffError, match=r"gbk\.md is not UTF-8"):
        KnowledgeBase(tmp_path)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(SignoffError, match=r"no articles in .*missing.*SIGNOFF_KNOWLEDGE"):
        KnowledgeBase(tmp_path / "missing")


@pytest.mark.parametrize(
    "front",
    [
        "---\ntitle: 'Wi-Fi: access'\ntags: [wireless]\n---\n",
        "\ufeff---\r\n# Owned by IT\r\nTitle: >\r\n  Wi-Fi:\r\n  access\r\n"
        "tags:\r\n- wireless\r\n...\r\n",
        "---\ntitle: Wi-Fi: access\nkeywords: wireless\n---\n",
        '+++\ntitle = "Wi-Fi: access"\ndescription = "Wireless"\n+++\n',
    ],
)
def test_front_matter_titles_an_article_and_finds_it(tmp_path, front):
    (tmp_path / "index.md").write_bytes(f"{front}## Guests\nAsk at reception.".encode())
    expected = [Passage("index.md", "Wi-Fi: access / Guests", "Ask at reception.")]
    assert search(tmp_path, "access") == search(tmp_path, "wireless") == expected


def test_text_between_two_rules_is_kept_and_an_index_is_named_for_its_folder(tmp_path):
    (tmp_path / "parking").mkdir()
    (tmp_path / "parking/index.md").write_text("---\n\nUse the garage.\n\n---\n")
    [found] = search(tmp_path, "garage")
    assert found.title == "parking"
