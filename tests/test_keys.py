import pytest
from zmq.auth.certs import load_certificate, load_certificates

from streamhub.bus.errors import Refused
from streamhub.cli.keys import keys


def contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_secrets_are_private_and_a_second_run_keeps_them(tmp_path):
    keys(tmp_path / "keys", add=["lab"])
    made = contents(tmp_path)
    assert [path.stat().st_mode & 0o777 for path in tmp_path.rglob("*.key_secret")] == [0o600] * 3
    keys(tmp_path / "keys")
    assert contents(tmp_path) == made


def test_another_host_gets_an_admitted_key_and_not_the_brokers_secret(tmp_path):
    keys(tmp_path, add=["lab"])
    issued = tmp_path / "hosts/lab"
    keys(issued)  # as compose does on that host
    assert sorted(path.name for path in issued.iterdir()) == ["broker.key", "client.key_secret"]
    assert load_certificate(issued / "broker.key")[0] == load_certificate(tmp_path / "broker.key_secret")[0]
    assert load_certificate(issued / "client.key_secret")[0] in load_certificates(tmp_path / "clients")
    with pytest.raises(Refused, match="on the broker's host"):
        keys(issued, add=["more"])


def test_a_revoked_key_is_not_admitted_again_under_its_name(tmp_path):
    keys(tmp_path, add=["lab"])
    with pytest.raises(Refused, match="already admitted"):
        keys(tmp_path, add=["lab"])
    revoked = load_certificate(tmp_path / "clients/lab.key")[0]
    (tmp_path / "clients/lab.key").unlink()
    keys(tmp_path, add=["lab"])
    admitted = load_certificates(tmp_path / "clients")
    assert len(admitted) == 2 and revoked not in admitted


@pytest.mark.parametrize("name", ["../up", "client", "", ".hidden"])
def test_a_name_cannot_leave_the_directory_or_replace_its_own_key(tmp_path, name):
    with pytest.raises(Refused, match="cannot name a key"):
        keys(tmp_path, add=[name])
    assert not contents(tmp_path)
