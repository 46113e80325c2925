import pytest

from skill_evals.errors import UsageError
from skill_evals.workspace.network.hosts import HostPattern, parse_host_pattern, validate_allowed_host


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Example.TEST.", HostPattern("example.test", None)),
        ("*.example.test:8443", HostPattern("*.example.test", 8443)),
        ("192.0.2.7:80", HostPattern("192.0.2.7", 80)),
        ("0.0.0.0:11434", HostPattern("127.0.0.1", 11434)),
        ("2001:DB8:0::7", HostPattern("2001:db8::7", None)),
        ("[::1]:80", HostPattern("::1", 80)),
    ],
)
def test_parse_host_pattern_normalizes_value(value, expected):
    assert parse_host_pattern(value) == expected


@pytest.mark.parametrize(
    ("value", "expected_reason"),
    [
        ("", "host name"),
        (":80", "host name"),
        ("a.test,b.test", "one ASCII host name"),
        ("user@a.test", "host name"),
        ("https://a.test", "without a scheme"),
        ("192.0.2.0/24", "prefix length"),
        ("192.0.2.*", "complete IP address"),
        ("192.0.2.300", "complete IP address"),
        ("[fe80::1]:80", "not supported"),
        ("a.test:", "port"),
        ("a.test:0", "port"),
        ("a.test:65536", "port"),
        ("a.test:*", "port"),
    ],
)
def test_validate_allowed_host_rejects_malformed_value(value, expected_reason):
    with pytest.raises(UsageError, match=f"--allow-host .*{expected_reason}"):
        validate_allowed_host(value)


@pytest.mark.parametrize(
    ("value", "host", "expected"),
    [
        ("*.example.test", "a.b.example.test", True),
        ("*.example.test", "example.test", False),
        ("*", "example.test", True),
        ("*", "192.0.2.7", False),
        ("*", "127.1", False),
        ("*", "localhost", False),
        ("*", "app.localhost", False),
        ("*:8080", "localhost", True),
    ],
)
def test_host_pattern_matches_glob(value, host, expected):
    assert parse_host_pattern(value).matches_host(host) is expected
