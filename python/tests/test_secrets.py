"""No message for a model, and no log line, gives a secret away."""

import json

import pytest
from pydantic import SecretStr


@pytest.mark.parametrize(
    ("pin", "quote"),
    [
        ("HUSH'a\"\\é", repr),
        ("HUSHé😀", json.dumps),
        ("HUSHé", lambda pin: repr(pin.encode())),
        (b"HUSH\xff", repr),
        ("739", str),
    ],
)
@pytest.mark.parametrize("ignore", [(), "pin"])
def test_message_hides_a_secret_that_an_exception_quotes(journal, pin, quote, ignore):
    @journal.tool(id="unlock:{card}", secrets="pin", ignore=ignore, return_message=True)
    def unlock(card: str, pin: object) -> None:
        raise ValueError(f"{quote(pin)} is wrong")

    for message in unlock("a", pin), unlock("a", pin):
        assert "[masked]" in message
        assert "HUSH" not in message
        assert "739" not in message


def test_ignored_argument_is_a_secret_by_its_name_or_type(journal):
    @journal.tool(id="get:{page}", ignore=["api_key", "headers", "login"], return_message=True)
    def get(page: int, api_key: str, headers: dict, login: SecretStr) -> None:
        raise ValueError(api_key, headers["X-Token"], login.get_secret_value(), headers["Accept"])

    message = get(1, "HUSH1", {"X-Token": "HUSH2", "Accept": "text/csv"}, SecretStr("HUSH3"))
    assert "HUSH" not in message
    assert "text/csv" in message


def test_warning_about_a_result_does_not_quote_it(journal, caplog):
    @journal.tool(id="issue:{name}")
    def issue(name: str) -> int:
        return "HUSH"

    assert issue("a") == "HUSH"
    assert "is not stored" in caplog.text
    assert "HUSH" not in caplog.text
