import os

import httpx
import pytest

from clinigate import sdk
from clinigate.contracts.errors import BadInput
from tests.access.provider import sign_on, way_back
from tests.browsers import Person, chromium, needs_browser
from tests.servers import query, serving

ANALYSTS, ADMINS = "quality-analysts", "model-governance"


@pytest.fixture
def person(server):
    with Person(server) as stranger:
        yield stranger
        stranger.close()


@pytest.fixture
def subject(provider):
    provider.add_person(made_up := os.urandom(4).hex(), ANALYSTS)
    yield made_up
    provider.changes = {}


def is_in(person):
    return person.get("/dashboard").url.path == "/dashboard"


@pytest.mark.parametrize(
    ("groups", "role"),
    [([ANALYSTS, "canteen"], "analyst"), ([ANALYSTS, ADMINS], "admin"), (ADMINS, "admin")],
)
def test_groups_give_a_role_and_the_page_that_was_wanted(server, provider, person, subject, groups, role):
    provider.add_person(subject, groups=groups)
    start = "/dashboard/sign-on?next=/dashboard/audit%3Faction%3Dlog%2Bin"
    page = person.get(way_back(person, subject, start))
    assert page.url.raw_path == b"/dashboard/audit?action=log+in"
    assert f"<bdi>person:{subject}</bdi> · {role}" in page.text
    entry = sdk.audit_trail(home=server.home)[-1]
    assert (entry.actor, entry.action, entry.details) == (f"person:{subject}", "log in", {"using": "sign-on"})


@pytest.mark.parametrize("groups", [[], None, ["canteen"], f"not-{ADMINS}", {ADMINS: 1}, [[ADMINS]]])
def test_no_mapped_group_is_no_entry_and_ends_other_sessions(server, provider, person, subject, groups):
    assert sign_on(person, subject).status_code == 200
    provider.add_person(subject, groups=groups)
    with Person(server) as again:
        assert "in no group" in sign_on(again, subject).text
        assert not is_in(again)
    assert not is_in(person)


def test_groups_are_asked_for_where_the_id_token_has_none(provider, person, subject):
    provider.changes = {"groups": None}
    assert sign_on(person, subject).status_code == 200
    provider.changes = {"groups": None, "sub": "somebody-else"}
    assert sign_on(person, subject).status_code == 403


@pytest.mark.parametrize(
    "changes",
    [{"nonce": "another"}, {"nonce": None}, {"aud": "another"}, {"azp": "another"}, {"iss": "a"}, {"exp": 1}],
)
def test_an_id_token_for_anything_else_is_refused(provider, person, subject, changes):
    provider.changes = changes
    assert "could not be confirmed" in sign_on(person, subject).text
    assert not is_in(person)


def test_a_code_works_once_and_only_for_the_attempt_that_asked_for_it(server, person, subject):
    back = way_back(person, subject)
    with Person(server) as other:
        assert "another browser" in other.get(back).text
        own = way_back(other, subject)
        assert "another browser" in other.get(back).text
        assert "could not be confirmed" in other.get(own.copy_set_param("code", back.params["code"])).text
        assert "did not sign you on" in other.get(own.copy_remove_param("code")).text
        assert "did not sign you on" in other.get(own.copy_set_param("iss", "https://other.invalid")).text
        assert not is_in(other)
        other.cookies = httpx.Cookies(person.cookies)
        assert person.get(back).url.path == "/dashboard"
        assert "could not be confirmed" in other.get(back).text
    assert back.params["code"] not in server.output.read_text()


def test_signing_on_leads_only_to_our_own_pages(person, subject):
    back = way_back(person, subject, "/dashboard/sign-on?next=//other.invalid/dashboard")
    assert person.get(back, follow_redirects=False).headers["location"] == "/dashboard"


def test_a_person_is_known_by_subject_and_not_by_name(server, provider, person, subject):
    sign_on(person, subject)
    provider.add_person(subject, ADMINS, preferred_username="renamed")
    assert f"<bdi>person:{subject}</bdi> · admin" in sign_on(person, subject).text
    provider.add_person(f"{subject}-new", ANALYSTS, preferred_username=subject)
    assert f"<bdi>person:{subject}#2</bdi> · analyst" in sign_on(person, f"{subject}-new").text
    # Whoever has the name today is not the one who is listed under it.
    with pytest.raises(BadInput, match=f'person:{subject}#1 .*"{subject}".*#2 .*"{subject}-new"'):
        sdk.revoke_key(f"person:{subject}", home=server.home)
    assert sdk.revoke_key(f"person:{subject}#1", home=server.home).role == "admin"
    assert is_in(person)
    with pytest.raises(BadInput, match="#2"):
        sdk.revoke_key(f"person:{subject}", home=server.home)
    sdk.revoke_key(f"person:{subject}#2", home=server.home)
    assert not is_in(person)


def test_a_person_is_shut_out_at_once_and_until_readmitted(server, person, subject):
    sign_on(person, subject)
    sdk.revoke_key(f"person:{subject}", home=server.home)
    assert not is_in(person)
    assert "has shut" in sign_on(person, subject).text
    sdk.reinstate_key(f"person:{subject}", home=server.home)
    assert not is_in(person)
    assert sign_on(person, subject).status_code == 200


def test_a_session_ends_and_after_logging_out_the_provider_must_ask_again(server, person, subject):
    def prompt():
        there = person.get("/dashboard/sign-on", follow_redirects=False).headers["location"]
        return httpx.URL(there).params.get("prompt")

    sign_on(person, subject)
    theirs = "key_id = (SELECT id FROM api_keys WHERE name = ?)"
    ended = f"UPDATE sessions SET expires_at = expires_at - 3601 WHERE {theirs} RETURNING 1"
    query(server.home, ended, f"person:{subject}")
    assert (is_in(person), prompt()) == (False, None)
    sign_on(person, subject)
    person.submit("/dashboard/logout")
    assert (is_in(person), prompt()) == (False, "login")


@pytest.mark.slow
def test_one_replica_finishes_what_another_began(server, person, subject):
    with serving(server.home) as second:
        back = way_back(person, subject)
        elsewhere = back.copy_with(port=httpx.URL(second.address).port)
        balanced = person.get(elsewhere, headers={"Host": back.netloc.decode()}, follow_redirects=False)
        assert balanced.headers["location"] == "/dashboard"
        assert is_in(person)
        assert person.get(f"{second.address}/dashboard").url.path == "/dashboard"


class TestInABrowser:
    pytestmark = needs_browser

    def test_from_a_link_through_the_provider_and_back(self, server, provider, subject):
        with chromium() as browser:
            page = browser.new_page()
            ours = (f"{server.address}/", f"{provider.address}/")
            page.route("**/*", lambda to: to.continue_() if to.request.url.startswith(ours) else to.abort())
            page.goto(f"{server.address}/dashboard/audit")
            page.get_by_role("link", name="Sign on with your hospital account").click()
            page.locator("input[name=sub]").fill(subject)
            page.keyboard.press("Enter")
            page.wait_for_url(f"{server.address}/dashboard/audit")
            assert f"person:{subject} · analyst" in page.locator("header").inner_text()
