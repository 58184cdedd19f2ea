import pytest

from raybow.common import redaction
from raybow.common.errors import UsageError
from raybow.common.redaction import masked, redacted, remember, secrets_in
from raybow.settings.keys import to_config


@pytest.mark.parametrize(
    "name",
    [
        *("api_key", "apiKey", "X-API-Key", "APIKEY", "token", "hf_token", "accessToken", "token_prod"),
        *("password", "db_pass", "dbpassword", "client_secret", "aws_secret_access_key", "Authorization"),
        *("credentials", "auth", "wandb_key", "key"),
    ],
)
def test_a_secret_is_masked_at_any_depth(name):
    assert masked({"a": [{"b": {name: "sk-12345678", "size": 3}}]}) == {
        "a": [{"b": {name: "***", "size": 3}}]
    }


def test_all_under_a_secrets_name_is_secret():
    assert secrets_in({"credentials": {"id": "ann", "pins": [1234]}, "password": 99}) == ["ann", "1234", "99"]


def test_ordinary_settings_are_shown():
    kwargs = {"max_tokens": 512, "use_token": True, "tokenizer": "bpe", "sort_key": "price", "sig": 0.1}
    kwargs |= {"password_file": "/etc/pw", "author": "Ann", "passengers": "all", "token": None}
    kwargs |= {"urls": ["rpc://[::1]:10000", "http://host:80/a@b?page=2", "abfs://box@account/run"]}
    assert secrets_in(to_config({"env.id": "a", "env.kwargs": kwargs}).to_dict()) == []


@pytest.mark.parametrize(
    "url",
    [
        "postgres://ann:{}@db:5432/shop",
        "redis://:{}@db",
        "https://{}@host/repo",
        "https://host/a.csv?X-Amz-Date=1&X-Amz-Signature={}&b=2",
        "https://host/a?sv=1&sig={}",
        "Server=db;Password={};User=ann",
    ],
)
def test_a_urls_secret_is_masked(url):
    assert redacted(f"Cannot reach {url.format('hunter%32')} now") == f"Cannot reach {url.format('***')} now"


def test_a_password_may_hold_a_slash_or_an_at():
    assert masked("s3://ID:a/b@c@bucket/run") == "s3://ID:***@bucket/run"


def test_a_remembered_secret_is_masked_wherever_an_error_quotes_it(monkeypatch):
    monkeypatch.setattr(redaction, "_remembered", set())
    remember({"password": "a\\b c", "token": "test", "url": "ftp://ann:hunter22@host", "secret": "1"})
    error = UsageError(r"pytest 1: {'password': 'a\\b c'}, test, Bearer%20hunter22")
    assert str(error) == "pytest 1: {'password': '***'}, ***, Bearer%20***"
