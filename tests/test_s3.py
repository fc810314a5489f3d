"""How a lake on S3 is reached: where its key comes from, TLS, and what a refusal says."""

import time

import pytest

from testbed.certificates import Certificate
from testbed.lake import LakeTable, S3Server, duckdb_rows
from testbed.lake.key_server import PROOF, KeyServer
from testbed.lake.proxy import UNAVAILABLE, HttpProxy
from testbed.lake.s3 import KEY_ID, SECRET
from testbed.lake.target import LakeTarget

NO_KEY = {"target.s3.access_key_id": None, "target.s3.secret_access_key": None}


@pytest.fixture(scope="module")
def s3():
    with S3Server() as server:
        yield server


@pytest.fixture
def target(s3, db, publisher, cleanup):
    db.sql("create table parcels (id int primary key); insert into parcels values (1)")
    publisher.configure({"reader.mode": "full"})
    return cleanup.enter_context(LakeTarget(publisher, {**s3.settings, "target.url": f"{s3.url}/{db.name}"}))


def show(target, code=0):
    return target.run("checkpoint", "show", code=code)


def test_the_key_is_found_where_the_tools_of_aws_find_it(s3, target, cleanup, tmp_path):
    target.sync()
    stored = show(target).stdout
    key, certificate = s3.temporary_key(), Certificate.make("sts")
    agent, sts = (cleanup.enter_context(KeyServer(key, it)) for it in (None, certificate))
    (tmp_path / "proof").write_text(PROOF)
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(
        f"[profile etl]\nendpoint_url = {s3.endpoint}\n[profile sso]\nsso_session = a"
    )
    (tmp_path / ".aws/credentials").write_bytes(
        f"\ufeff[wrong]\r\naws_access_key_id = a\r\naws_secret_access_key = b\r\n"
        f"[etl]\r\nAWS_ACCESS_KEY_ID={KEY_ID}\r\naws_secret_access_key = {SECRET} \r\n".encode()
    )
    target.configure({**NO_KEY, "target.s3.endpoint": None, "target.s3.ca_file": str(certificate.file)})
    at_server = {"AWS_ENDPOINT_URL": s3.endpoint}
    on_loopback = {"AWS_ENDPOINT_URL_STS": sts.url, "AWS_EC2_METADATA_SERVICE_ENDPOINT": agent.url}

    def use(variables):
        target.env = {"HOME": str(tmp_path), **on_loopback, **variables}
        agent.asked.clear()
        sts.asked.clear()

    variables = {"AWS_ACCESS_KEY_ID": key["AccessKeyId"], "AWS_SECRET_ACCESS_KEY": key["SecretAccessKey"]}
    identity = {"AWS_WEB_IDENTITY_TOKEN_FILE": f"{tmp_path}/proof", "AWS_ROLE_ARN": "arn:aws:iam::1:role/etl"}
    container = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{agent.url}/container", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": f"{tmp_path}/proof"}  # fmt: skip
    for given, asked in [
        ({**at_server, **variables, "AWS_SESSION_TOKEN": key["SessionToken"], "AWS_PROFILE": "wrong"}, set()),
        ({"AWS_PROFILE": "etl"}, set()),
        ({**at_server, **identity, **container}, {"sts"}),
        ({**at_server, **container}, {"container"}),
        (at_server, {"instance"}),
    ]:
        use(given)
        assert (show(target).stdout, agent.asked | sts.asked) == (stored, asked)

    for given, words in [
        ({"AWS_EC2_METADATA_DISABLED": "TRUE"}, "there is no key for S3"),
        ({"AWS_ACCESS_KEY_ID": KEY_ID}, "in the environment lacks a part"),
        ({"AWS_PROFILE": "typo"}, 'has the profile "typo"'),
        ({"AWS_PROFILE": "sso"}, "logs in with sso_session"),
    ]:
        use({**at_server, **given})
        assert words in show(target, code=2).stderr
        assert not agent.asked


def test_a_refusal_is_a_stop_that_names_its_cure(s3, target):
    for setting, code, words in [
        ("target.s3.secret_access_key=not-the-secret", 1, "does not accept the key"),
        ("target.s3.access_key_id=nobody", 1, "does not accept the key"),
        ("target.url=s3://absent/lake", 1, "the bucket does not exist"),
        (f"target.s3.endpoint={s3.endpoint.replace('http', 'https')}", 1, "no TLS connection"),
        (f"target.s3.endpoint={s3.endpoint.removeprefix('http://')}", 2, "not a plain http or https URL"),
        ("target.s3.path_style=false", 2, "an IP address needs path_style"),
        ("target.url=s3://id:not-the-secret@lake/x", 2, "must begin with a bucket's name"),
    ]:
        stderr = target.catch_up("--set", setting, code=code).stderr
        assert words in stderr and "fix:" in stderr, stderr
        assert "not-the-secret" not in stderr and SECRET not in stderr


def test_a_server_is_trusted_only_with_its_authority(target):
    with S3Server(Certificate.make("s3", Certificate.make("authority"))) as secured:
        target.configure(secured.settings).sync()
        target.configure({"target.s3.ca_file": None})
        assert "certificate verify failed" in target.catch_up(code=1).stderr


def test_a_server_that_ignores_conditions_is_refused(s3, target):
    class Careless(HttpProxy):
        def replies(self, link):
            refusal = b"HTTP/1.1 412 "
            taken = b'HTTP/1.1 200 OK\r\nETag: "1"\r\nContent-Length: 0\r\nConnection: close\r\n\r\n'
            for piece in super().replies(link):
                yield taken if piece.startswith(refusal) else piece
                if piece.startswith(refusal):
                    return

    with Careless(s3.port) as proxy:
        target.configure({"target.s3.endpoint": proxy.reroute(s3.endpoint)})
        assert "ignores If-None-Match" in target.sync(code=1).stderr


def test_after_an_outage_the_target_does_not_wait_for_its_own_lease(s3, db, target):
    target.source.catch_up()
    with HttpProxy(s3.port) as proxy:
        settings = {"s3": {"endpoint": proxy.reroute(s3.endpoint), "timeout": "2s"}, "commit_every": "100ms"}
        target.configure({"target": settings, "retry.max_backoff": "200ms"}).start()
        with proxy.down():
            db.sql("insert into parcels values (2)")
            target.source.catch_up()
            target.wait_for_log("/lease: .*retrying")
            time.sleep(4)  # Until it has given up on releasing the lease.
        target.wait_until(lambda: target.run("stats", "--json").json()["total"]["inserts"], "the next commit")
        target.stop()
    assert "standby" not in target.log


def test_a_commit_that_is_sent_again_is_not_taken_for_that_of_another(s3, target):
    target.source.catch_up()
    with HttpProxy(s3.port) as proxy, proxy.trap(rb"PUT \S+/state/\d+\.json ", UNAVAILABLE) as commit:
        commit.released.set()
        stderr = target.configure({"target.s3.endpoint": proxy.reroute(s3.endpoint)}).catch_up().stderr
    assert commit.answered.is_set()
    assert "another instance" not in stderr and "WARN" not in stderr
    assert duckdb_rows(LakeTable(f"{target.settings['target']['url']}/public/parcels", s3=s3)) == [(1,)]
