import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.credentials import (
    BadCredential,
    generate,
    parse_key,
    parse_token,
)

PIN = credentials.pin_of(b"synthetic")
TOKEN = generate(credentials.TOKEN, PIN, ["hub.example.org:8443", "[2001:db8::10]:8443"])
KEY = generate(credentials.KEY, PIN, ["192.0.2.1:443"], "ann")


@pytest.mark.parametrize(
    "pasted", ["{}{}", ' "{}{}"\n', "'{}\r\n   {}'", "\u201c{}{}\u201d", "\ufeff`{} {}`", "<{}\u200b{}>\u00a0"]
)
def test_quotes_spaces_and_line_breaks_do_no_harm(pasted):
    assert parse_token(pasted.format(TOKEN.text[:50], TOKEN.text[50:])) == TOKEN
    assert parse_key(pasted.format(KEY.text[:50].upper(), KEY.text[50:])) == KEY


def test_any_one_slip_is_caught_offline_and_not_repeated():
    text = TOKEN.text
    slips = [text[:n] + new + text[n + 1 :] for n in range(len(text)) for new in ("", "a", "7", "0", text[n] * 2)]
    for slip in {*slips, *(text[:n] for n in range(1, len(text)))} - {text}:
        with pytest.raises(BadCredential, match="mistyped or cut short") as refusal:
            parse_token(slip)
        assert text[10:20] not in str(refusal.value)


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_token, " \n", "is empty"),
        (parse_token, KEY.text, "is an access key"),
        (parse_key, TOKEN.text, "is a registration token"),
        (parse_token, f"K10{'a' * 64}::abcdef.0123456789abcde", "is a k3s token"),
        (parse_token, TOKEN._replace(addresses=("hub;reboot:1",)).text, "names no hub"),
    ],
    ids=["empty", "key", "token", "k3s", "address"],
)
def test_the_wrong_kind_of_text_is_named(parse, text, message):
    with pytest.raises(BadCredential, match=message):
        parse(text)


def test_a_traceback_would_not_show_the_secret():
    assert TOKEN.secret not in f"{TOKEN} {[TOKEN]!r}"
