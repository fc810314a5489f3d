//! Loading, from text to settings or to the error that a user sees.

use std::fs;
use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;

use super::reference::{self, References};
use super::*;
use crate::error::{Kind, Result};
use crate::model::TableName;

/// Three lines, so a case's own text begins on line 4.
const BASE: &str = "name = 'shop'\nreader.url = 'postgres://cdc@db/shop'\nconnector.brokers = ['kafka:9092']\n";

/// Runs `with` on a loader for the file at `path`. An override that begins with a capital is a variable.
fn loading<T>(path: &Path, overrides: &[&str], with: impl FnOnce(source::Loader) -> Result<T>) -> Result<T> {
    let (variables, flags): (Vec<&str>, Vec<&str>) =
        overrides.iter().partition(|text| text.starts_with(char::is_uppercase));
    let variables =
        variables.iter().filter_map(|text| text.split_once('=')).map(|(name, value)| (name.into(), value.into()));
    let source = Source { path: path.into(), overrides: flags.into_iter().map(Into::into).collect() };
    with(source.loader(variables.collect())?)
}

fn load(text: &str, overrides: &[&str]) -> Result<Settings> {
    loading(Path::new("/a.toml"), overrides, |loader| loader.usable_settings(text))
}

fn with(text: &str, overrides: &[&str]) -> Settings {
    load(&format!("{BASE}{text}"), overrides).unwrap()
}

fn effective(path: &Path, text: &str, overrides: &[&str]) -> Effective {
    loading(path, overrides, |loader| loader.effective(text)).unwrap()
}

#[track_caller]
fn assert_refused(result: Result<Settings>, parts: &[&str]) {
    let error = result.expect_err(parts[0]);
    assert_eq!(error.kind, Kind::Settings);
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{parts:?} not in: {error}");
}

#[test]
fn three_keys_give_every_default() {
    let settings = with("", &[]);
    assert_eq!((&*settings.reader.slot, &*settings.reader.publication), ("cdc_shop", "cdc_shop"));
    assert_eq!(settings.connector.topic, "shop.{schema}.{table}");
    assert_eq!(settings.connector.transactional_id, "cdc.shop");
    assert_eq!(settings.checkpoint.topic, "_cdc.shop.checkpoint");
    assert_eq!(settings.state_dir(), Path::new("/checkpoint/shop"));
    assert_eq!((settings.memory_limit, settings.retry.give_up_after), (64 << 20, None));
    assert_eq!((&settings.http.listen, &settings.connector.commit_topic), (&Listen::Default, &None));
    assert_eq!(with("formatter.commits = 'per-transaction'", &[]).connector.commit_topic.unwrap(), "shop.commits");
}

#[test]
fn a_wrong_line_is_named_with_its_cure() {
    for (line, cause, fix) in [
        ("connector.brokrs = []", "unknown key connector.brokrs", "connector.brokers?"),
        ("[conector]", "unknown key conector", "mean connector?"),
        ("connector.layout = 'row'", "unknown key connector.layout", "formatter.layout?"),
        ("connector.memory_limit = '1GiB'", "unknown key", "mean memory_limit?"),
        ("connector.'linger.ms' = 5", "unknown key", "connector.properties.linger.ms?"),
        ("table = [{ match = 'a.b', colums = [] }]", "unknown key table[0].colums", "table[0].columns?"),
        ("table = [{ topic = 'a' }]", "table[0].match is not set", "add match"),
        ("[table]", "table cannot be a table", "[[table]]"),
        ("reader.mode = 'fast'", r#"reader.mode cannot be "fast""#, r#""full", "realtime", "snapshot""#),
        ("reader.mode = ['full']", "cannot be a list", "realtime"),
        ("reader.MODE = 'full'\nreader.mode = 'full'", "reader.mode is also set", "remove one"),
        ("reader.tables = []", "reader.tables is empty", "remove it"),
        ("reader.tables = ['orders']", r#"reader.tables[0] cannot be "orders""#, "public.orders"),
        ("reader.exclude = 'a.b, c'", "reader.exclude cannot be", "schema.table"),
        ("reader.slot = 'My-Slot'", "reader.slot cannot be", "lower-case"),
        ("reader.failover = 1", "reader.failover cannot be", "true or false"),
        ("reader.slot = '${UNSET}'", "the variable UNSET is not set", "export UNSET"),
        ("reader.slot = '${UNSET'", "begins no", "$${"),
        ("reader.slot = '${file:none}'", "cannot read /none", "check the path"),
        ("reader.slot = '${command:exit 3}'", "exit status: 3", "by hand"),
        ("reader.slot = '${command:yes}'", "larger than 4 MiB", "by hand"),
        ("reader.slot = “a”", "not valid TOML", "straight quotes"),
        ("reader.slot = 'a'\rreader.mode = 'full'", "not valid TOML", "line ends"),
        ("```toml", "not valid TOML", "remove the lines"),
        ("connector.partitions = 0", "connector.partitions cannot be", "from 1 to 100000"),
        ("connector.partitions = 2.5", r#"cannot be "2.5""#, "whole number"),
        ("connector.key = 'rows'", "connector.key cannot be", r#"{ text = "..." }"#),
        ("connector.topic = '{db}.{table}'", "connector.topic cannot be", "{schema}"),
        ("connector.topic = '_cdc_schemas'", "name the same topic", "its own"),
        ("connector.commit_topic = '{table}'", "connector.commit_topic cannot be", "{name}"),
        ("connector.topic_replace = [{ pattern = '(', with = '' }]", "topic_replace[0].pattern", "unclosed group"),
        ("connector.properties = { 'a.b' = 1, a.b = 2 }", "a.b is also set", "remove one"),
        ("connector.properties_file = 'none'", "cannot read /none", "check the path"),
        ("connector.shard_function = 'fixed'", "needs a partition", "partition = 0"),
        ("connector.key = 'none'\nconnector.compact = true", "needs row keys", r#"key = "row""#),
        ("connector.key = 'table'\nconnector.topic_config.cleanup.policy = 'compact'", "needs row keys", "row"),
        ("connector.compact = true\nconnector.topic_config.cleanup.policy = 'delete'", "contradicts", "remove"),
        (
            "table = [{ match = 'a.b', after_image = 'updated' }]\nconnector.compact = true",
            "for a.b, compaction",
            "all",
        ),
        (
            "table = [{ match = 'a.b', shard_function = 'fixed', partition = 2, partitions = 2 }]",
            "no partition 2",
            "from 0",
        ),
        ("table = [{ match = 'a.b', mask.c = 'hash' }]", "needs formatter.mask_key", "secret"),
        ("table = [{ match = 'a.b', mask.c = { keep = 1, text = '' } }]", "table[0].mask.c has", "{ keep = N }"),
        ("formatter = { layout = 'row', after_image = 'updated' }", "row layout needs whole", "envelope"),
        ("debezium.version = '1.9'", "debezium.version cannot be", "from 2.0 on"),
        ("formatter.mask_key = ''", "formatter.mask_key is empty", "give it a value"),
        ("formatter.mask_key = '<hidden>'", "in a secret's place", "put the secret there"),
        ("memory_limit = 64", r#"memory_limit cannot be "64""#, "1MiB"),
        ("memory_limit = 'much'", "memory_limit cannot be", "64MiB"),
        ("retry.give_up_after = 180", r#"cannot be "180""#, "unit"),
        ("http.listen = 8686", "http.listen cannot be", "host:port"),
        ("registry.url = 'registry:8081'", "registry.url has a value", "https://"),
        ("registry.token = 'a'", "needs registry.url", "set both"),
        ("registry = { url = 'http://r', cert_file = 'a' }", "needs registry.key_file", "set both"),
        ("registry = { url = 'http://u:p@r', token = 'a' }", "two ways to log in", "remove one"),
    ] {
        assert_refused(load(&format!("{BASE}{line}"), &[]), &[cause, fix, "/a.toml:4"]);
    }
}

#[test]
fn a_wrong_override_is_named() {
    for (given, cause) in [
        ("name=Shop", r#"--set: name cannot be "Shop""#),
        ("reader.url=jdbc:mysql://db/shop", "is not a URL of PostgreSQL, MySQL or MariaDB"),
        ("reader.url=jdbc:postgresql://db/shop", "not a URL of PostgreSQL"),
        ("reader.exclude=[public.a]", r#"such as ["a", "b"]"#),
        ("connector.brokers=a:1,b:99999", "broker number 2"),
        ("reader.mode", "KEY=VALUE"),
        ("table.7.topic=a", "not one of the 0 [[table]] blocks"),
        ("CDC_READER__MODES=full", "CDC_READER__MODES: unknown key reader.modes"),
    ] {
        assert_refused(load(BASE, &[given]), &[cause]);
    }
}

#[test]
fn each_required_key_is_asked_for() {
    for (line, key) in BASE.lines().zip(["name", "reader.url", "connector.brokers"]) {
        assert_refused(load(&BASE.replace(line, ""), &[]), &[&format!("/a.toml: {key} is not set")]);
    }
}

#[test]
fn flags_win_over_variables_and_those_over_the_file() {
    let settings = with(
        "reader.slot = '${UNSET}'\nsnapshot.threads = 3\n[[table]]\nmatch = 'a.*'\ntopic = 'old'\nrename.Id = 'ID'",
        &[
            "CDC_NAME=other",
            "CDC_PORT=ignored",
            "CDC_READER__SLOT=mine",
            "CDC_SNAPSHOT__THREADS=4",
            "CDC_CONNECTOR__PROPERTIES__SASL_PASSWORD=1.50",
            "CDC_TABLE__0__TOPIC=new",
            "snapshot.threads=5",
            "connector.brokers=a:1, [::1]:2",
            "connector.key={ text = 'k' }",
            "reader.tables=['a.b', 'c.d']",
            "formatter.mask_key=[1] $${a} ${b}",
            "outbox.prefix=[1]",
            "connector.transactional_id=12 # 3",
            r#"table[0].rename."a.B"=c"#,
            "table.1.match=a.b",
            "table.1.skip=delete",
        ],
    );
    assert_eq!((&*settings.name, &*settings.reader.slot, settings.snapshot.threads), ("other", "mine", 5));
    assert_eq!(settings.connector.properties["sasl.password"], "1.50");
    assert_eq!(settings.connector.brokers, ["a:1", "[::1]:2"]);
    assert_eq!(settings.reader.tables.len(), 2);
    assert_eq!(settings.formatter.mask_key.as_ref().unwrap().expose(), "[1] $${a} ${b}");
    assert_eq!(settings.outbox.prefix.as_deref(), Some("[1]"));
    assert_eq!(settings.connector.transactional_id, "12 # 3");
    let table = settings.table(&TableName::new("a", "b"));
    assert_eq!((&*table.topic, table.key, table.skip), ("new", Key::Text("k".into()), vec![Operation::Delete]));
    assert_eq!(table.rename, [("Id".into(), "ID".into()), ("a.B".into(), "c".into())].into());
}

#[test]
fn letter_case_spaces_and_quoted_numbers_do_not_matter() {
    let clean = "connector.delivery = 'at-least-once'\nconnector.compact = true\nsnapshot.chunk_rows = 1000\nretry.max_backoff = '5m'";
    let typed = "connector.Delivery = ' AT_LEAST_ONCE'\r\nconnector.compact = 'True'\r\nSNAPSHOT.chunk-rows = '1_000'\r\nretry.max_backoff = '5 M'";
    assert_eq!(with(typed, &[]), with(clean, &[]));
}

#[test]
fn files_are_found_from_the_settings_folder_and_read_anew() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path().canonicalize().unwrap();
    fs::create_dir_all(root.join("conf/more")).unwrap();
    let text = format!("{BASE}formatter.mask_key = '${{file:key}}|${{command:cat key | awk \"{{print}}\"}}|$${{A}}'");
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(root.join("conf/a.toml"), utf16).unwrap();
    fs::write(root.join("conf/more/a.toml"), BASE).unwrap();
    let load = |path| Source { path: root.join(path), overrides: vec![] }.load().unwrap();
    for key in ["one", "${two}"] {
        fs::write(root.join("key"), format!("\u{feff}{key}\r\n")).unwrap();
        let settings = load("conf/more/../a.toml");
        assert_eq!(settings.formatter.mask_key.unwrap().expose(), format!("{key}|{key}|${{A}}"));
        assert_eq!(settings.checkpoint.dir, root.join("checkpoint"));
    }
    assert_eq!(load("conf/more/a.toml").checkpoint.dir, root.join("conf/more/checkpoint"));
}

#[test]
fn a_command_that_hangs_is_ended() {
    let references =
        References { base: Path::new("/"), variables: &[].into(), command_timeout: Duration::from_millis(20) };
    for command in ["${command:exec sleep 600}", "${command:exec sleep 600 >&-}"] {
        assert_eq!(references.expand(command).unwrap_err().cause, "its command did not finish in 20ms");
    }
}

#[test]
fn an_instance_is_found_without_its_secrets() {
    let text = "name = 'shop'\nconnector.properties.sasl.password = '${UNSET}'\ncheckpoint.dir = '${DIR}'\nstatus.max_lag = '9s'";
    let instance = |text: &str| loading(Path::new("/a.toml"), &["DIR=state"], |loader| loader.instance(text));
    let found = instance(text).unwrap();
    assert_eq!((&*found.state_dir, found.status.max_lag), (Path::new("/state/shop"), Duration::from_secs(9)));
    assert!(instance(&format!("{text}\nreader.mode = 'fast'")).is_err());
}

#[test]
fn properties_keep_their_dots_and_win_over_their_file() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path().canonicalize().unwrap();
    let file =
        "\u{feff}bootstrap.servers = a:1,\\\r\n  b:2\r\n! note\r\nlinger.ms: 1\r\nclient.id=old\r\nclient.id=grüß \r\n";
    fs::write(root.join("p"), file).unwrap();
    let text = "name = 'shop'\nreader.url = 'dbname=shop'\n[connector]\nproperties_file = 'p'\n[connector.properties]\n\
        linger.ms = 5\n'ssl.key' = true\n'ssl.key.password' = 'x'\nssl.ca.location = 'ca.pem'";
    let settings = loading(&root.join("a.toml"), &["connector.properties.ssl.key.password=y"], |loader| {
        loader.usable_settings(text)
    });
    let Connector { brokers, properties, .. } = settings.unwrap().connector;
    assert_eq!(brokers, ["a:1", "b:2"]);
    let found: Vec<String> = properties.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let ca = format!("ssl.ca.location={}/ca.pem", root.display());
    assert_eq!(found, ["client.id=grüß", "linger.ms=5", &ca, "ssl.key=true", "ssl.key.password=y"]);
}

#[test]
fn patterns_match_schema_and_table_apart() {
    for (pattern, schema, table, matches) in [
        ("*", "a", "b", true),
        ("public.order*", "public", "orders", true),
        ("public.orders", "public", "Orders", false),
        ("public.order?", "public", "orders", false),
        ("a.*", "a.b", "c", false),
        ("a.b.c", "a", "b.c", true),
        (r"/a\.(b|c)/", "a", "c", true),
        (r"/a\.b|c/", "a", "bc", false),
        ("/(?i)A[._]B/", "a", "b", true),
        (r#""a.b"."c""d""#, "a.b", "c\"d", true),
    ] {
        assert_eq!(pattern.parse::<Pattern>().unwrap().matches(&TableName::new(schema, table)), matches, "{pattern}");
    }
    let reader = with("reader.exclude = ['*.tmp_*']", &[]).reader;
    assert!(reader.matches(&TableName::new("a", "b")) && !reader.matches(&TableName::new("a", "tmp_b")));
}

#[test]
fn blocks_merge_and_the_later_wins() {
    let settings = with(
        "connector.partitions = 2\ntable = [
            { match = 'a.*', compact = true, mask = { x = 'null', y = 'null' }, exclude_columns = ['p'] },
            { match = 'a.b', compact = false, key = 'none', mask.y.keep = 3, exclude_columns = ['q'] },
            { match = '*.c', key = 'table' }]",
        &[],
    );
    let table = settings.table(&TableName::new("a", "b"));
    assert_eq!((table.partitions, table.compact, table.exclude_columns), (Some(2), false, vec!["q".into()]));
    assert_eq!(table.mask, [("x".into(), Mask::Null), ("y".into(), Mask::Keep(3))].into());
    assert!(settings.check_table(&TableName::new("a", "b")).is_ok());
    assert!(settings.check_table(&TableName::new("a", "c")).unwrap_err().cause.starts_with("for a.c, compaction"));
}

#[test]
fn urls_are_shown_without_their_secrets() {
    for (url, shown) in [
        ("postgres://cdc@db:5432/shop?sslmode=require", "postgres://cdc@db:5432/shop?sslmode=require"),
        ("postgres://cdc:pw@db/shop", "postgres://cdc:<hidden>@db/shop"),
        ("postgres://db/shop?password=pw&sslmode=require", "postgres://db/shop?password=<hidden>&sslmode=require"),
        ("host=db password = 'a host=b' user=cdc", "host=db password = <hidden> user=cdc"),
        ("host=db dbname=shop", "host=db dbname=shop"),
    ] {
        assert_eq!(redact::url(url), shown);
    }
}

#[test]
fn no_secret_reaches_output_or_errors() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("p"), "sasl.jaas.config=Module required password=\"S3CRET\";").unwrap();
    let text = "name = 'shop'\nreader.url = 'postgres://cdc:${PW}@db/shop'\nformatter.mask_key = '${command:echo S3CRET}'\n\
        registry.url = 'https://me:S3CRET@registry'\n[connector]\nbrokers = 'k'\nproperties_file = 'p'\n\
        properties = { sasl.password = '${PW}', sasl.pasword = 'S3CRET', ssl.key.pem = '${PW}S3CRET${PW}' }";
    let path = root.path().join("a.toml");
    let shown = effective(&path, text, &["PW=S3CRET"]);
    let settings = loading(&path, &["PW=S3CRET"], |loader| loader.usable_settings(text)).unwrap();
    assert_eq!(settings.registry.password.as_ref().unwrap().expose(), "S3CRET");
    let output = format!("{shown}\n{}\n{settings:?}", shown.json());
    assert!(!output.contains("S3CRET") && output.contains(r#""sasl.password" = "${PW}""#), "{output}");

    for line in [
        "registry.password = \"S3CRET",
        "registry.password = S3CRET",
        "registry.password = \"a\\qS3CRET\"",
        "registry.pasword = 'S3CRET'",
        "registry.password = ['S3CRET']",
        "registry.password = 'a${S3CRET!}'",
        "registry.password = '${command:echo S3CRET; echo S3CRET >&2; false}'",
        "registry.url = 'me:S3CRET@registry'",
        "registry = 'S3CRET'",
        "snapshot.threads = '${PW}'",
    ] {
        let error = load(&format!("{BASE}{line}"), &["PW=S3CRET"]).unwrap_err();
        assert!(!error.to_string().contains("S3CRET"), "{error}");
    }
    for flag in
        ["postgres://u:S3CRET@db?sslmode=require", "connector.brokers=u:S3CRET@k:1", "reader.url=oracle://u:S3CRET@db"]
    {
        assert!(!load(BASE, &[flag]).unwrap_err().to_string().contains("S3CRET"));
    }
}

#[test]
fn output_names_each_origin() {
    let shown = effective(Path::new("/a.toml"), BASE, &["CDC_READER__MODE=realtime", "snapshot.threads=4"]).to_string();
    let lines: Vec<String> = shown.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for line in [
        r#"brokers = ["kafka:9092"] # /a.toml:3"#,
        r#"mode = "realtime" # CDC_READER__MODE"#,
        "threads = 4 # --set",
        r#"memory_limit = "64MiB" # default"#,
    ] {
        assert!(lines.iter().any(|found| found == line), "{line} not in {shown}");
    }
}

#[test]
fn every_sample_loads_and_so_does_its_output() {
    let variables = ["DB_PASSWORD=a", "KAFKA_PASSWORD=b", "REGISTRY_PASSWORD=c", "MASK_KEY=d"];
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/conf")).unwrap().map(|entry| entry.unwrap().path());
    let samples: Vec<_> = files.filter(|path| path.extension().is_some_and(|extension| extension == "toml")).collect();
    assert!(samples.iter().any(|path| path.ends_with("cdcPublisher.toml")));
    for path in samples {
        let shown = effective(&path, &fs::read_to_string(&path).unwrap(), &variables);
        let (mut first, mut second) = (shown.json(), effective(&path, &shown.to_string(), &variables).json());
        (first["origins"], second["origins"]) = Default::default();
        assert_eq!(first, second, "{}", path.display());
    }
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn a_password_of_any_characters_stays_hidden(password in "[§@:/?&=' \\\\#]{1,12}", form in 0..4usize) {
        let forms = ["postgres://u:PW@db:1/shop?sslmode=require", "postgres://db:1/shop?password=PW&user=u", "password=PW host=db", "u:PW@db"];
        let shown = redact::url(&forms[form].replace("PW", &password));
        prop_assert!(!shown.contains('§'), "{shown}");
    }

    #[test]
    fn escaped_text_comes_back_unchanged(text in "[${}a]{0,12}") {
        let references = References { base: Path::new("/"), variables: &[].into(), command_timeout: Duration::ZERO };
        prop_assert_eq!(references.expand(&reference::escape(&text)).unwrap(), text);
    }

    #[test]
    fn any_text_survives_printing(key in "(?s).{0,8}", text in "(?s)[${}\"\\\\\x7f\n]{0,4}.{0,8}") {
        let block = serde_json::json!([{ "match": "a.b", "add": { &key: &text } }]);
        let shown = effective(Path::new("/a.toml"), &format!("{BASE}table = {}", effective::inline(&block)), &[]);
        prop_assert_eq!(&load(&shown.to_string(), &[]).unwrap().table_blocks[0].add[&key], &text);
    }
}
