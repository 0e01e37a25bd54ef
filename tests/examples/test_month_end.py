import email

import pytest
from aiosmtpd.controller import Controller

from tests.support.databases import query
from tests.support.project import free_port, until

CLOSE = ("run", "pipeline.yaml", "--var", "period=2026-12")


class Inbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content)["Subject"]))
        return "250 OK"


@pytest.fixture
def inbox():
    return Inbox()


@pytest.fixture
def close(example, inbox):
    port = free_port()
    smtp = Controller(inbox, hostname="127.0.0.1", port=port, ready_timeout=60)
    smtp.start()
    project = example("month-end")
    project.env["LOADPLAN_SECRET_SMTP_URL"] = f"smtp://127.0.0.1:{port}"
    project.serve()
    yield project
    smtp.stop()


def sign_off(project, verdict, exit=0):
    project.cli(*CLOSE, "--detach")
    until(lambda: project.states()["sign-off"] == "waiting")
    project.cli(verdict, "last", "sign-off")
    project.cli("watch", "last", exit=exit)


def posted(project):
    return query(f"sqlite:///{project.folder}/out/ledger.db", "select account, amount from balances")


def told(outcome):
    return [(["finance-systems@example.com"], f"2026-12 is {outcome}")]


def test_an_approved_period_is_posted_once(close, inbox):
    sign_off(close, "approve")
    close.cli(*CLOSE)
    assert close.states()["load"] == "skipped"
    assert posted(close) == [
        ("0100", 12480.5),
        ("0410", 3215.25),
        ("1600", -4095.75),
        ("4000", -18900),
        ("6200", 7300),
    ]
    assert inbox == told("closed")


def test_a_rejected_period_goes_to_the_clean_up(close, inbox):
    sign_off(close, "reject", exit=1)
    assert (posted(close), inbox) == ([], told("not closed"))


def test_a_trial_skips_to_the_clean_up_and_succeeds(close, inbox):
    close.cli(*CLOSE, "--var", "trial=true")
    assert (posted(close), inbox) == ([], told("not closed"))


def test_an_imbalance_skips_to_the_clean_up_and_fails(close, inbox):
    close.write("balances-2026-12.csv", "account,debit,credit\n0100,5.25,\n4000,,5\n")
    done = close.cli(*CLOSE, exit=1)
    assert "differ by 0.25" in done.stdout + done.stderr
    assert (posted(close), inbox) == ([], told("not closed"))


def test_a_failed_archive_does_not_keep_the_news_from_the_administrators(close, inbox):
    close.write("out/2026-12.html/in-the-way")
    sign_off(close, "approve", exit=1)
    assert inbox == told("closed")


def test_a_ledger_that_cannot_be_opened_stops_the_run(close, inbox):
    close.write("out/ledger.db", "not a database " * 20)
    close.cli(*CLOSE, exit=1)
    assert (close.states()["clean-up"], inbox) == ("skipped", [])
