import email
import email.policy

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.project import free_port

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")


class Mailbox:
    def __init__(self):
        self.envelopes, self.logins = [], []

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody"):
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.envelopes.append(envelope)
        return "250 OK"

    def check(self, server, session, envelope, mechanism, login):
        self.logins.append(tuple(login))
        return AuthResult(success=login.password == b"p@ss word", handled=False)

    def message(self):
        [envelope] = self.envelopes
        return email.message_from_bytes(envelope.content, policy=email.policy.default)


@pytest.fixture
def serve():
    servers = []

    def start(**options):
        mailbox = Mailbox()
        port = free_port()
        options |= {"authenticator": mailbox.check, "auth_require_tls": False, "server_hostname": "test"}
        servers.append(Controller(mailbox, "127.0.0.1", port, ready_timeout=30, **options))
        servers[-1].start()
        mailbox.place = f"127.0.0.1:{port}"
        return mailbox

    yield start
    for server in servers:
        server.stop()


def mail(url, **keys):
    return {"email": {"to": "a@example.com", "connection": url, **keys}}


def test_a_message_arrives_with_its_text_and_attachments(rig, serve):
    mailbox = serve()
    rig.write("out/März.csv", "a,b\n")
    to = ['"Ng, Zoë" <z@example.com>; b@bücher.example', "{{ vars.more }}"]
    rig.output(
        {"email": {"to": to, "subject": "Größe " * 30, "body": "één\n.\ntwee", "attach": "out/*.csv"}},
        vars={"more": ["c@example.com"]},
        connections={"dw": "sqlite:///dw.db", "mail": f"smtp://{mailbox.place}?from=etl+dw@example.com"},
    )
    message, [envelope] = mailbox.message(), mailbox.envelopes
    assert envelope.mail_from == "etl+dw@example.com"
    assert envelope.rcpt_tos == ["z@example.com", "b@xn--bcher-kva.example", "c@example.com"]
    assert message["To"].addresses[0].display_name == "Ng, Zoë"
    assert message["Subject"] == ("Größe " * 30).strip()
    assert message.get_body().get_content().splitlines() == ["één", ".", "twee"]
    [attachment] = message.iter_attachments()
    assert (attachment.get_filename(), attachment.get_content()) == ("März.csv", "a,b\n")


@pytest.mark.parametrize(
    "subject", ["a\r\nBcc: x@example.com", "a\u2028Bcc: x@example.com", "=?utf-8?q?a=0ABcc:_x@example.com?="]
)
def test_a_line_break_in_a_subject_adds_no_header(rig, serve, subject):
    mailbox = serve()
    rig.output(mail(f"smtp://{mailbox.place}", subject="{{ vars.s }}"), vars={"s": subject})
    assert "Bcc" not in mailbox.message()
    assert mailbox.message()["Subject"] == " ".join(subject.split())


@pytest.mark.parametrize(
    "to", ["a@example.com\nBcc: x@example.com", "a@example.com b@example.com", "oncall", ""]
)
def test_what_is_no_list_of_addresses_is_refused(rig, serve, to):
    mailbox = serve()
    outcome = rig.run(mail(f"smtp://{mailbox.place}", to="{{ vars.to }}"), vars={"to": to})
    assert (outcome.status, outcome.launched, mailbox.envelopes) == ("failed", False, [])


def test_a_refused_recipient_fails_the_step_and_the_others_get_the_message(rig, serve):
    mailbox = serve()
    error = rig.error(mail(f"smtp://{mailbox.place}", to="nobody@example.com, a@example.com"))
    assert "nobody@example.com (550 no such user)" in error
    assert mailbox.envelopes[0].rcpt_tos == ["a@example.com"]


@pytest.mark.parametrize(("scheme", "option"), [("smtp", "tls_context"), ("smtps", "ssl_context")])
def test_a_password_goes_only_to_a_verified_server(rig, serve, tls, scheme, option):
    mailbox = serve(**{option: tls.context})
    args = mail(f"{scheme}://etl%40example.com:p%40ss%20word@{mailbox.place}")
    assert "CERTIFICATE_VERIFY_FAILED" in rig.error(args)
    assert not mailbox.logins
    rig.output(args, env=tls.trusting)
    assert mailbox.logins == [(b"etl@example.com", b"p@ss word")]
    assert mailbox.message()["From"] == "etl@example.com"


def test_a_password_is_never_sent_in_the_clear(rig, serve):
    mailbox = serve()
    assert "STARTTLS" in rig.error(mail(f"smtp://etl:hunter2@{mailbox.place}"))
    assert "only sent encrypted" in rig.error(mail(f"smtp://etl:hunter2@{mailbox.place}?tls=off"))
    assert not mailbox.logins


def test_a_wrong_password_is_reported_and_not_shown(rig, serve, tls):
    outcome = rig.run(mail(f"smtp://etl:hunter2@{serve(tls_context=tls.context).place}"), env=tls.trusting)
    assert "535" in outcome.error
    assert "hunter2" not in outcome.error + outcome.command + rig.log()


def test_the_relay_on_this_machine_needs_no_trusted_certificate(rig, serve, tls):
    mailbox = serve(tls_context=tls.context)
    rig.output(mail(f"smtp://{mailbox.place}", subject="hello"))
    assert mailbox.message()["Subject"] == "hello"


def test_attachments_that_are_missing_or_too_large_send_nothing(rig, serve):
    mailbox = serve()
    args = mail(f"smtp://{mailbox.place}", attach="big")
    assert rig.error(args) == "there is no big"
    with (rig.folder / "big").open("wb") as file:
        file.truncate(51 * 2**20)
    assert "50 MiB" in rig.error(args)
    assert not mailbox.envelopes
