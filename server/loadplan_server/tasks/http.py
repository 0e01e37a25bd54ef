"""`http`: one request. Its output is the body of the answer, parsed if that is JSON."""

import re
from collections.abc import Collection
from contextlib import closing
from typing import Any
from urllib.parse import quote, urlencode

import httpx

from loadplan_machines.errors import Invalid
from loadplan_machines.language.masking import mask_urls
from loadplan_machines.language.values import from_json, to_json, to_text
from loadplan_server.tasks.network import CONNECT_TIMEOUT_S, tls_context
from loadplan_server.tasks.task import MAX_OUTPUT_BYTES, Task, TaskError, too_large

MAX_REDIRECTS = 10
_LOGGED_BYTES = 2**16
_QUOTED_CHARS = 500
_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")


def run(task: Task) -> Any:
    spec = task.args["http"]
    expect = spec.get("expect") or list(range(200, 300))
    expected = expect if isinstance(expect, list) else [expect]
    url, headers = _url(task, spec), _headers(task, spec)
    content = None
    if "json" in spec:
        content = to_json(task.render(spec["json"]))
        headers.setdefault("Content-Type", "application/json")
    elif "body" in spec:
        content = task.render_text(spec["body"])
        headers.setdefault("Content-Type", "text/plain; charset=utf-8")
    method = task.render_text(spec.get("method", "GET" if content is None else "POST")).upper()
    if not _TOKEN.fullmatch(method):
        raise TaskError(f"{method!r} is no HTTP method")
    command = f"{method} {mask_urls(url)}"
    timeout = httpx.Timeout(None, connect=CONNECT_TIMEOUT_S)
    try:
        with httpx.Client(verify=tls_context(), timeout=timeout) as client:
            request = client.build_request(method, url, headers=headers, content=content)
            task.launch(command)
            with closing(_send(client, request, headers, expected)) as response:
                status = f"{response.status_code} {response.reason_phrase}".strip()
                task.log(f"{command}: {status}")
                if response.status_code not in expected:
                    raise TaskError(f"{command} was answered {status}{_explanation(task, response)}")
                if task.wants_output:
                    return _output(response)
                for _ in response.iter_raw():  # An answer that breaks off is a failure.
                    pass
                return None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise TaskError(f"{command} failed: {str(error) or type(error).__name__}") from None


def _url(task: Task, spec: dict[str, Any]) -> str:
    url = task.render_url(spec["url"]).strip().partition("#")[0]
    if not url.lower().startswith(("http://", "https://")):
        raise TaskError(f"the URL must start with http:// or https://: {mask_urls(url)}")
    pairs = [
        (name, to_text(each))
        for name, value in task.render(spec.get("query", {})).items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None
    ]
    return f"{url}{'&' if '?' in url else '?'}{urlencode(pairs, quote_via=quote)}" if pairs else url


def _headers(task: Task, spec: dict[str, Any]) -> httpx.Headers:
    headers = {name: to_text(value).strip() for name, value in task.render(spec.get("headers", {})).items()}
    for name, value in headers.items():
        if not _TOKEN.fullmatch(name):
            raise TaskError(f"{name!r} cannot be the name of a header")
        if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
            raise TaskError(f"the header {name} holds a line break or another control character")
    return httpx.Headers(headers, encoding="utf-8")


def _send(
    client: httpx.Client, request: httpx.Request, own_headers: httpx.Headers, expected: Collection[int]
) -> httpx.Response:
    """Follow redirects, but none that would drop the request's data, or give it or its headers away."""
    for _ in range(MAX_REDIRECTS + 1):
        response = client.send(request, stream=True)
        onward = response.next_request
        if onward is None or response.status_code in expected:
            return response
        if onward.method != request.method and response.status_code != httpx.codes.SEE_OTHER:
            return response
        if request.url.scheme == "https" and onward.url.scheme != "https":
            return response
        if onward.url.netloc != request.url.netloc:
            if onward.method not in ("GET", "HEAD") or onward.headers.get("Content-Length"):
                return response
            for name in own_headers.keys() - {"accept", "user-agent", "host"}:
                onward.headers.pop(name, None)
        response.close()
        request = onward
    raise TaskError(f"the server redirected more than {MAX_REDIRECTS} times")


def _read(response: httpx.Response, limit_bytes: int) -> bytearray:
    """The body, or its start if it is longer than the limit."""
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > limit_bytes:
            break
    return body


def _explanation(task: Task, response: httpx.Response) -> str:
    if response.next_request:
        return f": it leads to {mask_urls(str(response.next_request.url))}, which is not followed"
    body = _read(response, _LOGGED_BYTES)
    # Masked before it is cut, since half a secret would not be recognised.
    shown, _ = task.secrets.mask().split(bytes(body), last=len(body) <= _LOGGED_BYTES)
    text = shown[:_LOGGED_BYTES].decode(errors="replace").strip()
    if not text:
        return ""
    task.log(text)
    return f": {' '.join(text.split())[:_QUOTED_CHARS]}"


def _output(response: httpx.Response) -> Any:
    body = _read(response, MAX_OUTPUT_BYTES)
    if len(body) > MAX_OUTPUT_BYTES:
        raise too_large()
    media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    try:
        text = body.decode(response.encoding or "utf-8").removeprefix("\ufeff")
        if media_type.endswith(("/json", "+json")):
            return from_json(text) if text.strip() else None
    except (UnicodeDecodeError, Invalid) as error:
        raise TaskError(f"cannot use the body of the answer: {error}") from None
    return text
