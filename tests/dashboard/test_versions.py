from concurrent.futures import ThreadPoolExecutor

from clinigate import sdk
from tests.dashboard.reading import Page, downloaded, words
from tests.handmade import PATIENT, go_live, record, register
from tests.reports.documents import MARKUP
from tests.servers import eventually


def stages(server, model):
    return [version.stage for version in sdk.list_models(home=server.home) if version.model == model]


def change(person, model, number, action, **fields):
    address = f"/dashboard/models/{model}/versions/{number}/{action}"
    return person.submit(address, **{"seen": Page(person.get(address)).field("seen"), **fields})


def test_an_admin_promotes_with_a_reason_under_their_own_name(server, admin):
    record(register(server.home, name="passed"), threshold=0.35, home=server.home)
    form = Page(admin.get("/dashboard/models/passed/versions/1/promote"))
    assert "flagging at 0.35" in form.content
    assert form.field("override") is None

    assert (
        "Give a reason" in Page(change(admin, "passed", 1, "promote", stage="live", reason=" "), 400).content
    )
    assert "live or shadow" in Page(change(admin, "passed", 1, "promote", reason="Agreed"), 400).content
    assert stages(server, "passed") == ["registered"]

    done = Page(change(admin, "passed", 1, "promote", stage="live", reason="Agreed in committee"))
    assert words(done.rows("versions")["passed@1"]["Stage"]).startswith("Live")
    entry = sdk.audit_trail("passed", home=server.home)[-1]
    assert (entry.actor, entry.action) == ("safety-officer", "promote")
    assert (entry.details["reason"], entry.details["override"]) == ("Agreed in committee", None)
    assert eventually(lambda: server.predict(PATIENT, "passed").is_success)


def test_a_failed_version_goes_live_only_by_an_explicit_override(server, admin):
    record(register(server.home, name="failed"), "fail", home=server.home)
    asked = {"stage": "live", "reason": MARKUP}
    for fields in ({}, {"override": "No other model"}):
        refused = Page(change(admin, "failed", 1, "promote", **asked, **fields), 409)
        assert "failed@1 cannot go live: the verdict of its latest validation is fail." in refused.content
        assert refused.field("reason") == MARKUP
        assert refused.field("responsible") == "yes"
    blank = Page(change(admin, "failed", 1, "promote", **asked, override="", responsible="yes"), 400)
    assert blank.field("override") == ""
    assert stages(server, "failed") == ["registered"]

    done = Page(change(admin, "failed", 1, "promote", **asked, override=MARKUP, responsible="yes"))
    assert words(done.rows("versions")["failed@1"]["Override"]) == MARKUP
    assert sdk.audit_trail("failed", home=server.home)[-1].details["override"] == MARKUP


def test_a_double_click_rolls_back_once(server, admin):
    for intercept in (-4, -3.5, -3):
        go_live(server.home, name="thrice", intercept=intercept)
    address = "/dashboard/models/thrice/versions/3/rollback"
    form = Page(admin.get(address))
    assert "thrice@2 will answer callers again" in form.content
    with ThreadPoolExecutor(4) as pool:
        sent = pool.map(
            lambda _: admin.submit(address, seen=form.field("seen"), reason="Too many alerts"), range(4)
        )
    assert sorted(response.status_code for response in sent) == [200, 409, 409, 409]
    assert stages(server, "thrice") == ["retired", "live", "retired"]
    assert "not live" in Page(change(admin, "thrice", 1, "rollback", reason="Again"), 409).content

    Page(change(admin, "thrice", 2, "retire", reason="Withdrawn"))
    assert stages(server, "thrice") == ["retired"] * 3


def test_a_form_does_not_pin_a_validation_that_it_never_showed(server, admin):
    record(register(server.home, name="retested"), threshold=0.3, home=server.home)
    seen = Page(admin.get("/dashboard/models/retested/versions/1/promote")).field("seen")
    record("retested@1", threshold=0.05, home=server.home)
    again = Page(change(admin, "retested", 1, "promote", stage="live", reason="Agreed", seen=seen), 409)
    assert "flagging at 0.05" in again.content
    assert stages(server, "retested") == ["registered"]


def test_an_analyst_is_offered_no_change_of_stage(analyst, admin):
    def offered(person):
        return [
            link
            for link in Page(person.get("/dashboard/models/readmission/versions")).links()
            if "promote" in link
        ]

    assert offered(admin)
    assert not offered(analyst)


def test_the_trail_is_paged_and_downloads_whole(server, analyst):
    version = register(server.home, name="often")
    for _ in range(60):
        record(version, home=server.home)
    reason = '=HYPERLINK("x");' + MARKUP
    sdk.retire(version, reason=reason, home=server.home)
    expected = [str(entry.id) for entry in reversed(sdk.audit_trail("often", home=server.home))]

    first = Page(analyst.get("/dashboard/audit?model=often"))
    second = Page(analyst.get(first.root.find(".//a[@rel='next']").get("href")))
    assert [*first.rows("audit-trail"), *second.rows("audit-trail")] == expected
    assert (len(first.rows("audit-trail")), second.root.find(".//a[@rel='next']")) == (50, None)
    assert words(first.rows("audit-trail")[expected[0]]["Details"]) == f"reason: {reason}"

    rows = downloaded(analyst.get(next(link for link in second.links() if "download" in link)))
    assert [row["Entry"] for row in rows] == expected
    assert "1" * 64 in rows[1]["Details"]
    assert len(Page(analyst.get("/dashboard/audit?model=often&action=retire")).rows("audit-trail")) == 1
    assert "No entry matches" in Page(analyst.get("/dashboard/audit?model=none")).content
