//! The files of the JDBC connectors.

use super::*;
use crate::config::Secret;

const SOURCE: &str =
    "connector.class=JdbcSource\nbootstrap.servers=k:1\nconnection.url=jdbc:postgresql://h/shop\nmode=bulk";
const SINK: &str = "connector.class=io.confluent.connect.jdbc.JdbcSinkConnector\nbootstrap.servers=k:1\ntopics=t\n\
    connection.url=jdbc:postgresql://h/shop";

fn load(start: &str, lines: &str) -> Result<Settings> {
    Home::of("jdbc").write("c.properties", &format!("{start}\n{lines}")).source("c.properties").load()
}

#[test]
fn each_driver_s_url_becomes_one_of_ours() {
    for (theirs, ours) in [
        ("postgresql://h:1/?user=a%40b&ssl=true", "postgresql://a%40b@h:1/a%40b?sslmode=verify-full"),
        ("postgresql://h/d?currentSchema=s,+t", "postgresql://h/d?options=-c%20search_path%3Ds%2C%5C%20t"),
        ("postgresql:shop", "postgresql://localhost/shop"),
        ("mysql://h/d?user=u&password=p/w&useSSL=false", "mysql://u:p%2Fw@h/d?ssl-mode=DISABLED"),
        (
            "sqlserver://h:1;databaseName=d;password={a;b};trustServerCertificate=true",
            "odbc:Driver=ODBC Driver 18 for SQL Server;Server=h,1;Database=d;TrustServerCertificate=yes;PWD={a;b}",
        ),
        ("oracle:thin:u/p@//h:1/s", "odbc:Driver=Oracle;DBQ=h:1/s;UID=u;PWD=p"),
        ("db2://h:1/d:sslConnection=true;", "odbc:Driver=DB2;Hostname=h;Port=1;Protocol=TCPIP;Database=d;Security=SSL"),
        ("vertica://h:1/d?user=u", "odbc:DSN=vertica;UID=u"),
    ] {
        let settings = load(SOURCE, &format!("connection.url=jdbc:{theirs}")).unwrap();
        assert_eq!(Secret::expose(&settings.reader.url), ours);
    }
}

#[test]
fn the_lists_of_tables_take_what_the_connector_would() {
    for (lines, taken) in [
        ("table.whitelist=a", "public.a s.a"),
        ("table.whitelist=shop.s.a, shop..b", "public.b s.a"),
        ("schema.pattern=pub%\ntable.whitelist=a,s.a", "public.a"),
        ("table.blacklist=\"public\".\"a\"", "public.b s.a"),
        ("table.include.list=shop.public.*\ntable.exclude.list=.*b", "public.a"),
    ] {
        let reader = load(SOURCE, lines).unwrap().reader;
        let all = [("public", "a"), ("public", "b"), ("s", "a")].map(|(schema, table)| TableName::new(schema, table));
        let found: Vec<_> = all.iter().filter(|name| reader.matches(name)).map(ToString::to_string).collect();
        assert_eq!(found.join(" "), taken, "{lines}");
    }
}

#[test]
fn what_cannot_be_done_is_refused_by_its_key() {
    for (start, lines, key) in [
        (SOURCE, "mode=incrementing", "incrementing.column.name"),
        (SOURCE, "query=select 1\ntopic.prefix=t\ntable.whitelist=a", "table.whitelist"),
        (SOURCE, "query.suffix=and id > 5", "query.suffix"),
        (SOURCE, "connection.url=postgres://h/d", "connection.url"),
        (SOURCE, "numeric.mapping=fit", "numeric.mapping"),
        (SINK, "insert.mode=upsert", "insert.mode"),
        (SINK, "pk.mode=record_value\ndelete.enabled=true", "delete.enabled"),
        (SINK, "pk.mode=kafka\npk.fields=a,b", "pk.fields"),
        (SINK, "db.timezone=Europe/Paris", "db.timezone"),
        (SINK, "table.name.format=${key}", "table.name.format"),
    ] {
        let error = load(start, lines).expect_err(lines).to_string();
        assert!(error.contains(key), "{lines}: {error}");
    }
}
