//! From foreign files to settings, and to the verdict on each key.

use std::fs;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::name;
use crate::config::{Settings, Source};
use crate::error::Result;
use crate::model::TableName;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/conf");
const KAFKA_CFG: &str = "config/cdcPublisherKafka.cfg";

/// A copy of a sample, in which files are replaced or added to.
struct Home {
    _root: tempfile::TempDir,
    path: PathBuf,
}

impl Home {
    fn of(sample: &str) -> Self {
        fn copy(from: &Path, to: &Path) {
            fs::create_dir_all(to).unwrap();
            for path in super::listing(from).unwrap() {
                let to = to.join(path.file_name().unwrap());
                if path.is_dir() { copy(&path, &to) } else { fs::write(to, fs::read(path).unwrap()).unwrap() }
            }
        }
        let root = tempfile::tempdir().unwrap();
        let path = root.path().canonicalize().unwrap().join(sample);
        copy(&Path::new(SAMPLES).join(sample), &path);
        Self { _root: root, path }
    }

    fn informatica(lines: &str) -> Self {
        Self::of("informatica/instanceA").append(KAFKA_CFG, lines)
    }

    fn write(self, file: &str, text: &str) -> Self {
        fs::create_dir_all(self.path.join(file).parent().unwrap()).unwrap();
        fs::write(self.path.join(file), text).unwrap();
        self
    }

    fn append(self, file: &str, text: &str) -> Self {
        let text = format!("{}{text}\n", fs::read_to_string(self.path.join(file)).unwrap());
        self.write(file, &text)
    }

    fn source(&self, file: &str) -> Source {
        Source { path: self.path.join(file), overrides: vec![] }
    }

    fn load(&self) -> Result<Settings> {
        self.source("").load()
    }

    fn shown(&self) -> Json {
        self.source("").effective().unwrap().json()
    }

    /// `want` is an object of our dotted keys.
    #[track_caller]
    fn assert_gives(&self, want: Json) {
        let shown = self.shown();
        for (key, value) in want.as_object().unwrap() {
            let found = key.splitn(3, '.').fold(&shown, |table, key| &table[key]);
            assert_eq!(found, value, "{key}");
        }
    }

    #[track_caller]
    fn assert_refused(&self, parts: &[&str]) {
        let error = self.load().expect_err(parts[0]).to_string();
        assert!(parts.iter().all(|part| error.contains(part)), "{parts:?} not in: {error}");
    }

    fn verdict(&self, key: &str) -> String {
        let shown = self.shown();
        let found = shown["imported"]["keys"].as_array().unwrap().iter().rfind(|finding| finding["key"] == key);
        found.unwrap_or_else(|| panic!("no verdict on {key}"))["verdict"].as_str().unwrap().into()
    }

    fn publishes(&self, schema: &str, table: &str) -> bool {
        self.load().unwrap().reader.matches(&TableName::new(schema, table))
    }
}

mod arcion;
mod informatica;
mod jdbc;

#[test]
fn what_config_prints_is_the_migration() {
    for home in [Home::informatica(""), Home::of("arcion")] {
        let printed = home.source("").effective().unwrap().to_string().replace("<hidden>", "change-me");
        let home = home.write("own.toml", &printed);
        let (mut own, foreign) = (home.source("own.toml").load().unwrap(), home.load().unwrap());
        // An address that is written out is no longer the default one, which may be taken.
        assert_eq!(own.http.listen.address(), foreign.http.listen.address());
        own.http = foreign.http.clone();
        assert_eq!(own, foreign);
    }
}

#[test]
fn our_own_settings_win_and_their_blocks_come_after_the_foreign_ones() {
    let own = "name = 'mine'\nsnapshot.threads = 5\n[[table]]\nmatch = 'public.customers'\nwhere = 'id > 0'";
    let home = Home::of("arcion").write("conf/cdcPublisher.toml", own);
    let source = Source { overrides: vec!["snapshot.threads=6".into()], ..home.source("conf/dst/kafka.yaml") };
    let variables = [("CDC_READER__MODE".into(), "realtime".into())].into();
    let (loader, text) = source.open(variables).unwrap();
    let settings = loader.usable_settings(&text).unwrap();
    assert_eq!((&*settings.name, settings.snapshot.threads), ("mine", 6));
    assert_eq!(settings.reader.mode.to_string(), "realtime");
    let customers = settings.table(&TableName::new("public", "customers"));
    assert_eq!((customers.columns.unwrap().len(), customers.filter.as_deref()), (2, Some("id > 0")));
}

#[test]
fn every_refusal_is_named_at_once_and_the_instance_can_still_be_stopped() {
    let home = Home::informatica("Connector.queueType=maprkafka\nConnector.kafkaProducerPartitionID=-2");
    home.assert_refused(&[
        "Kafka.cfg:11: Connector.queueType is refused",
        "MapR's own client",
        "Kafka.cfg:12",
        "-1 to",
    ]);
    assert!(home.source("").load_instance().is_ok());
}

#[test]
fn a_serializers_registries_and_oauth_login_carry_over() {
    let home = Home::informatica("").append(
        "config/producer.properties",
        "schema.registry.url=http://a, http://b\nbearer.auth.issuer.endpoint.url=https://login/token\n\
         bearer.auth.client.id=cdc\nbearer.auth.client.secret=S3CRET\nbearer.auth.scope=registry\n\
         bearer.auth.logical.cluster=lsrc-1\nbearer.auth.identity.pool.id=pool-2",
    );
    home.assert_gives(json!({
        "registry.url": "http://a,http://b",
        "registry.oauth.token_url": "https://login/token",
        "registry.oauth.client_id": "cdc",
        "registry.oauth.client_secret": "<hidden>",
        "registry.oauth.scope": "registry",
    }));
    let headers = home.load().unwrap().registry.headers;
    let headers: Vec<_> = headers.iter().map(|(name, value)| (&**name, value.expose())).collect();
    assert_eq!(headers, [("Confluent-Identity-Pool-Id", "pool-2"), ("target-sr-cluster", "lsrc-1")]);
}

#[test]
fn no_secret_of_a_foreign_file_is_shown() {
    let informatica = Home::informatica("Extract.pwxNodePwd=S3CRET\nConnector.pasword=S3CRET").append(
        "config/producer.properties",
        "sasl.jaas.config=M required password=\"S3CRET\";\nschema.registry.url=http://r\nbasic.auth.user.info=u:S3CRET",
    );
    let arcion =
        Home::of("arcion").append("conf/conn/postgres.yaml", "password: 'a/@ S3CRET'\npasword: S3CRET").append(
            "conf/conn/kafka.yaml",
            "auth-type: SASL\npassword: S3CRET\nssl:\n  enable: true\n  key-store: {path: k.jks, password: S3CRET}",
        );
    for home in [informatica, arcion] {
        let shown = home.source("").effective().unwrap();
        assert!(!format!("{shown}{}", shown.json()).contains("S3CRET"), "{shown}");
    }
}

#[test]
fn the_database_is_found_in_each_form_of_url() {
    for (url, database) in [
        ("postgres://u:p@h:1/a%20b?sslmode=require", Some("a b")),
        ("postgres://h/a?dbname=b", Some("b")),
        ("postgres://h?host=/run/db", None),
        (r"password='x dbname=no' dbname = 'it\'s' user=u", Some("it's")),
        ("host=h dbname=shop", Some("shop")),
        ("host=h", None),
    ] {
        let settings = Settings::from_toml(&format!("reader.url = {}", json!(url)));
        assert_eq!(settings.reader.database().as_deref(), database, "{url}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(100))]

    #[test]
    fn different_texts_give_different_legal_names(a in "[aA1_é-]{1,3}(x{40})?[aA]?", b in "[aA1_é-]{1,3}(x{40})?[aA]?") {
        let name = name::of_text(&a);
        prop_assert!(name.len() <= 40 && name.starts_with(|c: char| c.is_ascii_lowercase()));
        prop_assert!(name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')));
        prop_assert_eq!(a == b, name == name::of_text(&b));
    }
}
