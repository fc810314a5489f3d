"""`config`, run as a user runs it. The loader's own cases are in src/config/tests.rs."""

import tomllib


def test_config_prints_toml_with_origins_and_no_secret(publisher):
    (publisher.folder / "password").write_text("hunter2\n")
    publisher.configure({"reader.url": "postgres://cdc:${file:password}@db/shop"})
    publisher.env["CDC_SNAPSHOT__THREADS"] = "3"

    text = publisher.run("config", "--set", "formatter.encoding=json").stdout
    report = publisher.run("config", "--json").json()

    settings = tomllib.loads(text)
    assert settings["reader"]["url"] == report["reader"]["url"] == "postgres://cdc:<hidden>@db/shop"
    assert settings["formatter"]["encoding"] == "json"
    assert settings["snapshot"]["threads"] == 3
    assert settings["checkpoint"]["dir"] == str(publisher.folder.resolve() / "checkpoint")
    assert report["origins"]["snapshot.threads"] == "CDC_SNAPSHOT__THREADS"
    assert report["origins"]["name"] == f"{publisher.config}:1"
    assert "hunter2" not in text + str(report)


def test_a_mistyped_key_is_named_with_its_line_and_the_nearest_key(publisher):
    lines = publisher.config.read_text().splitlines()
    line = lines.index("[reader]") + 1
    lines.insert(line, 'tabels = ["public.*"]')
    publisher.config.write_text("\n".join(lines))

    assert publisher.run("start", code=2).stderr.splitlines() == [
        f"error: {publisher.config}:{line + 1}: unknown key reader.tabels",
        "  fix: did you mean reader.tables?",
    ]
