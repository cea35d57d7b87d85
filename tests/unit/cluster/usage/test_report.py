"""Periods, sums, who sees what, and CSV."""

import csv
import io
from datetime import date

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.base.values import BadSetting
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import User
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import Store
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.usage import days, report
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.usage.days import Lender
from ansible_collections.gpufleet.core.plugins.module_utils.service import usage
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context

from lab import made_up
from lab.made_up import A100

ANN, FORMULA = Lender("ann", "1d"), '=HYPERLINK("x"),;@SUM(A1)'


@pytest.fixture
def read(api):
    made_up.usage(api, "2020-01-31", {("bob", "vision", "dgx", A100, Lender()): 8, ("", "nlp", "ws", FORMULA, ANN): 1})
    made_up.usage(
        api, "2020-02-01", {("bob", "vision", "ws", FORMULA, ANN): 2, ("cy", "nlp", "dgx", A100, Lender()): 4}
    )

    def as_user(reader=None, since="2020-01-01", until="2020-02-01", **asked):
        return usage.read(Context(api, Principal.of(reader or User(name="root", role="admin"))), since, until, **asked)

    return as_user


def rows(found):
    return [tuple(row.values()) for row in found["rows"]]


@pytest.mark.parametrize(
    ("since", "until", "expected"),
    [
        ("", "", ("2028-03-01", "2028-03-15")),
        ("", "2028-02", ("2028-02-01", "2028-02-29")),
        ("2027", "2027", ("2027-01-01", "2027-12-31")),
        (" 2028-1-5 ", "", ("2028-01-05", "2028-03-15")),
        ("7D", "", ("2028-03-09", "2028-03-15")),
        ("1d", "2027-12-31", ("2027-12-31", "2027-12-31")),
        ("0001", "9999", ("0001-01-01", "9999-12-31")),
    ],
)
def test_a_period_is_given_in_days_months_or_years(since, until, expected):
    assert tuple(map(str, report.Query.of(date(2028, 3, 15), since, until, "")[:2])) == expected


@pytest.mark.parametrize(
    "asked",
    [{"since": text} for text in ("yesterday", "2020-02-30", "2020-13", "0d", "0000", "2020-02-02", "1.2.2020")]
    + [{"until": "7d"}, {"by": "card"}, {"pool": "a\nb"}],
)
def test_a_bad_question_is_refused_with_the_way_forward(read, asked):
    with pytest.raises(BadSetting, match=r"\. (Write it as|Use one of|Give an earlier|Type it again)"):
        read(**asked)


def test_sums_by_any_columns_with_filters(read):
    whole = read()
    assert (whole["gpu_hours"], whole["lent_hours"], whole["uncounted_hours"]) == (15, 3, 0)
    assert [tuple(day.values()) for day in whole["days"]] == [("2020-01-31", 9, 1), ("2020-02-01", 6, 2)]
    assert rows(whole) == [("vision", 10), ("nlp", 5)]
    assert rows(read(by="owner")) == [("", 12), ("ann", 3)]
    assert rows(read(by="User, month", node="dgx")) == [("bob", "2020-01", 8), ("cy", "2020-02", 4)]
    assert rows(read(by="pool,node", since="2020-02")) == [("nlp", "dgx", 4), ("vision", "ws", 2)]
    assert rows(read(by="user", model="a100 sxm4 40gb", pool="Vision")) == [("bob", 8)]
    assert read(until="2020-02-03")["uncounted_hours"] == 48


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        (User(name="cy", role="member", pools=["nlp"]), [("nlp", "dgx", 4), ("nlp", "ws", 1)]),
        (User(name="ann", id="1d"), [("vision", "ws", 2), ("nlp", "ws", 1)]),
        (User(name="ann", id="1d", pools=["nlp"]), [("nlp", "dgx", 4), ("vision", "ws", 2), ("nlp", "ws", 1)]),
        (User(name="ann", id="a later user of that name"), []),
        (User(name="bob", role="member"), []),
    ],
)
def test_members_see_their_pools_and_owners_their_machines(read, user, expected):
    found = read(user, by="pool,node")
    assert rows(found) == expected
    assert found["gpu_hours"] == sum(day["gpu_hours"] for day in found["days"]) == sum(row[2] for row in expected)


@pytest.mark.parametrize(
    ("column", "typed", "meant"),
    [
        ("user", "bbo", "bob"),
        ("pool", "vison", "vision"),
        ("node", "dxg", "dgx"),
        ("owner", "anne", "ann"),
        ("model", "A100 SXM4", A100),
    ],
)
def test_a_mistyped_name_is_refused_and_one_that_has_gone_keeps_its_history(read, column, typed, meant):
    with pytest.raises(BadSetting, match=f"no {column} of that name.*Did you mean {meant}"):
        read(**{column: typed})
    assert read(**{column: meant})["gpu_hours"] > 0


def test_a_name_that_exists_or_has_other_usage_may_come_to_nothing(api, read):
    Store(api).save(User(name="new"))
    assert rows(read(user="New")) == rows(read(user="cy", pool="vision")) == []
    with pytest.raises(BadSetting, match="choose an earlier period"):
        read(user="cy", until="2020-01")


def test_a_refusal_tells_a_member_of_nobody_outside_their_pools(api, read):
    cy = User(name="cy", role="member", pools=["nlp", "idle"])
    for name, pool in (("bob", "vision"), ("dee", "nlp")):
        Store(api).save(User(name=name, pools=[pool]))
    assert rows(read(cy, pool="idle")) == rows(read(cy, user="dee")) == []
    for name in ("bob", "bobb"):
        with pytest.raises(BadSetting, match=r"no user of that name that you may see, [^?]*$"):
            read(cy, user=name)


def test_a_viewer_sees_all(read):
    assert read(User(name="dean", role="viewer")) == read()


def test_a_name_stays_text_in_csv(read):
    assert list(csv.reader(io.StringIO(report.csv(read(by="model,owner"))))) == [
        ["model", "owner", "gpu_hours"],
        [A100, "", "12.0"],
        ["'=HYPERLINK(\"x\"),;'@SUM(A1)", "ann", "3.0"],
    ]


def test_a_report_too_large_for_the_hub_is_refused(read, monkeypatch):
    monkeypatch.setattr(report, "MOST_ROWS", 3)
    assert len(read(by="user")["rows"]) == 3
    with pytest.raises(Denied, match="Choose fewer columns"):
        read(by="user,node")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 2}, "A later release wrote"), ({"sums": "AAAA"}, "kubectl delete usagerecord 2020-02-01")],
)
def test_a_day_that_cannot_be_read_is_named_and_not_left_out(api, read, change, message):
    api.objects[days.PATH, "2020-02-01"]["spec"] |= change
    with pytest.raises(Denied, match=message):
        read()
    assert read(until="2020-01")["gpu_hours"] == 9
