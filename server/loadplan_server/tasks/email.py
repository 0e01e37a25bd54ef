"""`email`: one message, sent by SMTP."""

import mimetypes
import re
import smtplib
import socket
from contextlib import closing, suppress
from email import policy, utils
from email.header import Header
from email.message import EmailMessage
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from loadplan_machines.language.values import to_text
from loadplan_server.tasks.network import CONNECT_TIMEOUT_S, tls_context
from loadplan_server.tasks.paths import existing, named, plain_os_errors
from loadplan_server.tasks.task import Task, TaskError

MAX_ATTACHED_BYTES = 50 * 2**20
MAX_SUBJECT_CHARS = 900  # A header's line may have 998.
ANSWER_TIMEOUT_S = 600  # RFC 5321's longest

# Headers are encoded here and go out as they are. The library would decode "=?…?=" in them, line breaks too.
_POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")
_MAILBOX = re.compile(
    r"""\s*(?:(?:"(?P<quoted>[^"]*)"|(?P<name>[^"<>,;@]*))\s*(?P<angle><))?
        (?P<address>[-A-Za-z0-9!#$%&'*+/=?^_`{|}~.]+@[-\w.]+)(?(angle)>)\s*(?:[,;]\s*|\Z)""",
    re.VERBOSE,
)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class _Mailbox(NamedTuple):
    name: str
    address: str


class _Server(NamedTuple):
    is_smtps: bool
    host: str
    port: int
    user: str
    password: str
    sender: _Mailbox
    may_be_plain: bool


def run(task: Task) -> None:
    spec = task.args["email"]
    server = _server(_connection(task, spec.get("connection")))
    recipients = _mailboxes(task.render(spec["to"]))
    if not recipients:
        raise TaskError("the email has no recipient")
    message = _message(task, spec, server.sender, recipients)
    addresses = list(dict.fromkeys(mailbox.address for mailbox in recipients))
    place = f"{server.host}:{server.port}"
    task.launch(f"email to {', '.join(addresses)} through {place}")
    try:
        refused = _send(server, addresses, message)
    except smtplib.SMTPRecipientsRefused as error:
        refused = error.recipients
    except smtplib.SMTPResponseException as error:
        raise TaskError(
            f"the mail server {place} answered {_reply(error.smtp_code, error.smtp_error)}"
        ) from None
    except OSError as error:
        raise TaskError(f"cannot send through {place}: {error}") from None
    if sent := [address for address in addresses if address not in refused]:
        task.log(f"sent to {', '.join(sent)}")
    if refused:
        reasons = "; ".join(f"{address} ({_reply(*reply)})" for address, reply in refused.items())
        raise TaskError(f"the mail server {place} refused {reasons}")


def _reply(code: int, text: bytes | str) -> str:
    return f"{code} {text.decode(errors='replace') if isinstance(text, bytes) else text}"


def _connection(task: Task, name: str | None) -> str:
    if name is not None:
        return task.connection(name)
    known = task.job.connections
    # A connection that starts with a template, such as a secret, may be one too.
    names = [name for name, url in known.items() if url.startswith("smtp")]
    names = names or [name for name, url in known.items() if url.startswith("{{")]
    if len(names) != 1:
        raise TaskError("give the email a `connection`: an smtp:// or smtps:// URL, or the name of one")
    return task.connection(names[0])


def _server(url: str) -> _Server:
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise TaskError(
            "cannot read the email's connection: percent-encode its password, and check its port"
        ) from None
    if parts.scheme not in ("smtp", "smtps") or not parts.hostname:
        raise TaskError("the email's connection must be a URL such as smtp://HOST:PORT or smtps://HOST")
    # Not parse_qsl, which would turn the "+" of an address into a space.
    options = {name: unquote(value) for name, value in re.findall(r"([^&=]+)=?([^&]*)", parts.query)}
    if options.keys() - {"from", "tls"} or options.get("tls", "off") != "off":
        raise TaskError("the only options of an SMTP URL are from=ADDRESS and tls=off")
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    if not (user + password).isascii():
        raise TaskError("an SMTP user and password must be ASCII")
    if user and "tls" in options:
        raise TaskError("tls=off cannot go with a user: a password is only sent encrypted")
    senders = _mailboxes(options.get("from") or (user if "@" in user else f"loadplan@{socket.gethostname()}"))
    if len(senders) != 1:
        raise TaskError("from= must give one address")
    is_smtps = parts.scheme == "smtps"
    port = port or (465 if is_smtps else 587 if user else 25)
    may_be_plain = not user and ("tls" in options or parts.hostname in _LOOPBACK)
    return _Server(is_smtps, parts.hostname, port, user, password, senders[0], may_be_plain)


def _mailboxes(value: Any) -> list[_Mailbox]:
    """Strict, where the library's parser makes a guess: mail must not go to anyone who was not meant."""
    if isinstance(value, list):
        return [mailbox for each in value for mailbox in _mailboxes(each)]
    text, found, at = to_text(value).strip(), [], 0
    while at < len(text):
        match = _MAILBOX.match(text, at)
        if not match or not text.isprintable():
            raise TaskError(f"{text!r} is not an email address, or a list of them with commas between")
        local, domain = match["address"].split("@")
        try:
            address = f"{local}@{domain.encode('idna').decode()}"
        except UnicodeError:
            raise TaskError(f"{domain!r} is not the domain of an email address") from None
        found.append(_Mailbox((match["quoted"] or match["name"] or "").strip(), address))
        at = match.end()
    return found


def _message(task: Task, spec: dict[str, Any], sender: _Mailbox, recipients: list[_Mailbox]) -> bytes:
    # A subject often quotes an error of several lines, and that email above all must go out.
    subject = " ".join(task.render_text(spec.get("subject", "")).split())[:MAX_SUBJECT_CHARS]
    if not (subject.isascii() and subject.isprintable()) or "=?" in subject:
        subject = Header(subject, "utf-8", header_name="Subject").encode()
    message = EmailMessage(_POLICY)
    message.set_raw("From", utils.formataddr(sender))
    message.set_raw("To", ",\n ".join(map(utils.formataddr, recipients)))
    message.set_raw("Subject", subject)
    message.set_raw("Date", utils.formatdate(localtime=True))
    message.set_raw("Message-ID", utils.make_msgid(domain=sender.address.partition("@")[2]))
    message.set_content(task.render_text(spec.get("body", "")))
    with plain_os_errors():
        _attach(message, [path for path, _ in existing(named(task, spec.get("attach", [])))])
    return message.as_bytes()


def _attach(message: EmailMessage, paths: list[Path]) -> None:
    if sum(path.stat().st_size for path in paths) > MAX_ATTACHED_BYTES:
        raise TaskError(f"the attachments are larger than the limit of {MAX_ATTACHED_BYTES // 2**20} MiB")
    for path in paths:
        if not path.is_file():
            raise TaskError(f"cannot attach {path}: it is not a file")
        media_type, compression = mimetypes.guess_type(path.name)
        main, sub = (media_type if media_type and not compression else "application/octet-stream").split("/")
        name = "".join(char if char.isprintable() else "_" for char in path.name).replace("=?", "=_")
        message.add_attachment(path.read_bytes(), maintype=main, subtype=sub, filename=name)


def _send(server: _Server, addresses: list[str], message: bytes) -> dict[str, tuple[int, bytes]]:
    """Gives the recipients that were refused. The others have the message."""
    us = socket.gethostname()  # smtplib would ask DNS for it, which can take many seconds
    smtp = (
        smtplib.SMTP_SSL(server.host, server.port, us, timeout=CONNECT_TIMEOUT_S, context=tls_context())
        if server.is_smtps
        else smtplib.SMTP(server.host, server.port, us, timeout=CONNECT_TIMEOUT_S)
    )
    with closing(smtp):
        smtp.ehlo_or_helo_if_needed()
        if not server.is_smtps:
            if smtp.has_extn("starttls") and not server.may_be_plain:
                smtp.starttls(context=tls_context())
            elif server.user:
                raise TaskError(
                    f"{server.host} does not offer STARTTLS, and a password is only sent encrypted"
                )
        if server.user:
            smtp.login(server.user, server.password)
        if smtp.sock:
            smtp.sock.settimeout(ANSWER_TIMEOUT_S)
        refused = smtp.sendmail(server.sender.address, addresses, message)
        with suppress(OSError):  # The message has been taken: a retry would send it twice.
            smtp.quit()
    return refused
