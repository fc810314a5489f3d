use std::fs;

use serde_json::json;

use super::{Home, KAFKA_CFG};

#[test]
fn the_three_required_keys_give_the_vendors_defaults() {
    let required = "Connector.queueType=kafka\nConnector.kafkaTopic=all\n\
        Connector.kafkaProducerPropertiesFile=producer.properties";
    let home = Home::informatica("").write(KAFKA_CFG, required).write("config/cdcPublisherAvro.cfg", "# nothing");
    home.assert_gives(json!({
        "reader.mode": "realtime", "connector.brokers": ["localhost:9092"], "connector.topic": "all",
        "connector.key": "none", "connector.delivery": "guaranteed", "connector.shard_function": "fixed",
        "connector.partition": 0, "checkpoint.store": "file", "checkpoint.file": "checkpoint",
        "checkpoint.dir": home.path.join("checkpoint"), "log.stats_on_exit": false, "formatter.layout": "flat",
        "formatter.encoding": "avro", "formatter.framing": "none", "formatter.commits": "off",
    }));
}

#[test]
fn each_key_becomes_its_setting() {
    for (lines, want) in [
        ("Connector.kafkaMessageKey = a#b\\c${d}", json!({"connector.key": {"text": "a#b\\c${d}"}})),
        (
            "Connector.kafkaTopic=1.a-b\nConnector.kafkaTopicAllowSpecialCharacters=TRUE",
            json!({"connector.topic": "1.a-b"}),
        ),
        ("Connector.kafkaTopicAllowSpecialCharacters=true", json!({"connector.topic_replace": []})),
        ("Connector.kafkaProducerPartitionID=2", json!({"connector.partition": 2, "connector.partitions": 3})),
        (
            "Connector.kafkaProducerGuaranteeDelivery=false",
            json!({"connector.delivery": "at-least-once", "connector.shard_function": "fixed"}),
        ),
        ("Connector.sendMaintainOrder=false", json!({"connector.shard_function": "fixed"})),
        (
            "Connector.sendMaintainOrder=false\nConnector.kafkaProducerGuaranteeDelivery=false",
            json!({"connector.shard_function": "hash"}),
        ),
        ("Connector.kafkaCommitDmlTopic=ends", json!({"connector.commit_topic": "ends"})),
        (
            "Connector.kafkaCommitDmlTopic=Default",
            json!({"connector.commit_topic": null, "formatter.commits": "per-topic"}),
        ),
        ("Connector.kafkaCommitDmlTopicFiltering=none", json!({"formatter.commits": "per-table"})),
        ("Formatter.generate.CommitDML=last_table", json!({"formatter.commits": "last-table"})),
        (
            "Connector.checkpointsInTarget=true\nConnector.checkpointPublisherId=east\nConnector.restartCheckpointSource=target",
            json!({"name": "east", "checkpoint.store": "kafka", "checkpoint.read_from": "kafka"}),
        ),
        (
            "Connector.checkpointTimeFrequency=90\nConnector.checkpointMessageFrequency=50",
            json!({"checkpoint.every": "1m 30s", "checkpoint.every_messages": 50}),
        ),
        ("Connector.checkpointTimeFrequency=0", json!({"checkpoint.every": "1s"})),
        (
            "Connector.kafkaCheckpointFileDirectory=/state\nConnector.kafkaFileCheckpointFileName=mine",
            json!({"checkpoint.dir": "/state", "checkpoint.file": "mine"}),
        ),
        ("Formatter.avroEncodingType=None", json!({"formatter.encoding": "avro", "formatter.framing": "registry"})),
        (
            "Formatter.avroUseLogicalDateType=true\nFormatter.avroUseLogicalDecimal=false\nFormatter.avroUseLogicalTimeMicros=true",
            json!({"informatica.logical_types": ["date", "time-micros"]}),
        ),
        ("Formatter.avroBinaryStringRepresentationType=hexadecimal", json!({"informatica.binary": "bytes"})),
        ("Formatter.avroBinaryAsString=true", json!({"informatica.binary": "base64"})),
        ("Formatter.avroExcludeDTLColumns=true", json!({"informatica.dtl_fields": false})),
    ] {
        Home::informatica(lines).assert_gives(want);
    }
}

#[test]
fn what_would_change_the_data_is_refused() {
    for (lines, cause, fix) in [
        ("Connector.kafkaTopic=a.b", "has a period", "AllowSpecialCharacters"),
        ("Connector.kafkaCommitDmlTopic=1st", "begins with a digit", "AllowSpecialCharacters"),
        ("Connector.kafkaTopic={table}", "no such name", "ASCII"),
        ("Connector.kafkaTopic=", "Connector.kafkaTopic is not set", "USE_TABLE_NAME"),
        ("Connector.kafkaMessageKey=USE_TABLE_NAME # by table", "part of the value", "own"),
        ("Connector.checkpointsInTarget=true", "checkpointPublisherId is not set", "of its own"),
        ("Connector.sendMaintainOrder=flase", "not a known one", "true, false"),
        ("Connector.kafkaFileCheckpointFileName=../lock", "checkpoint.file cannot be", "no folder"),
        ("Connector.kafkaProducerPropertiesFile=none", "cannot read", "check the path"),
        ("Formatter.avroSchemaFormat=avroCustom", "not a known one", "avroFlatSchemaFormatV1"),
        ("Connector.kafkaTopic orders", "Kafka.cfg:11: this is neither", "key=value"),
    ] {
        Home::informatica(lines).assert_refused(&[cause, fix]);
    }
}

#[test]
fn a_producers_properties_are_passed_on_or_reported() {
    let lines = "acks=1\nvalue.deserializer=a.B\ninterceptor.classes=a.C\nlingr.ms=1\nlinger.ms=3\nschema.registry.url=http://r";
    let home = Home::informatica("Connector.kafkaConsumerPropertiesFile=c\nConnector.novel=1\nExtract.pwxNodeUserId=u")
        .append("config/producer.properties", lines)
        .write("c", "bootstrap.servers=other:1");
    home.assert_gives(json!({
        "connector.properties": {"compression.type": "lz4", "linger.ms": "3"},
        "registry.url": "http://r", "formatter.framing": "registry",
    }));
    for (verdict, keys) in [
        ("no-effect", &["acks", "value.deserializer", "Extract.pwxNodeUserId"][..]),
        ("warning", &["interceptor.classes", "lingr.ms", "Connector.novel"]),
    ] {
        keys.iter().for_each(|key| assert_eq!(home.verdict(key), verdict, "{key}"));
    }
    home.append("config/producer.properties", "partitioner.class=my.Own").assert_refused(&["other partitions"]);
}

#[test]
fn names_of_extraction_maps_choose_tables() {
    const FILE: &str = "config/cdcPublisherPowerExchange.cfg";
    let including =
        |names| Home::informatica("").append(FILE, &format!("Extract.captureConsumerIncludeNameList={names}"));
    for (names, schema, table, published) in [
        ("D8SHOP.EU_SALES_Order_Lines", "eu_sales", "order_lines", true),
        ("d8shop.public_orders", "public", "orders2", false),
        ("d8shop.a_b, d8shop.c_d,", "c", "d", true),
        ("d8*", "a", "b", true),
        ("*ders", "a", "orders", true),
        ("*.a_b+", "a", "bb", false),
        ("public_orders", "public", "orders", true),
        ("*", "public", "audit_log", false),
    ] {
        assert_eq!(including(names).publishes(schema, table), published, "{names}");
    }
    including("d8shop.a_b,d8other.c_d").assert_refused(&["name number 2", "d8shop.schema_table"]);
    including("d8shop.a_b # mine").assert_refused(&["name number 1"]);
    assert_eq!(Home::informatica("").write(FILE, "").verdict("the file"), "warning");
}

#[test]
fn any_of_its_files_names_the_instance_however_it_was_saved() {
    let home = Home::informatica("");
    let clean = home.load().unwrap();
    let text = fs::read_to_string(home.path.join(KAFKA_CFG)).unwrap();
    let text =
        text.replace('\n', " \r\n\t").replace('=', " = ").replace("Connector.", "connector.").replace("true", "True");
    let home = home.write(KAFKA_CFG, &format!("\u{feff}{text}"));
    for path in ["", "config", KAFKA_CFG, "config/cdcPublisherAvro.cfg"] {
        assert_eq!(home.source(path).load().unwrap(), clean, "{path}");
    }
}

#[test]
fn an_instance_has_a_name_of_its_own_and_keeps_it_when_it_is_moved() {
    let (first, second) = (Home::informatica(""), Home::informatica(""));
    let settings = first.load().unwrap();
    assert!(settings.name.starts_with("instancea_"));
    assert_ne!(settings.name, second.load().unwrap().name);
    fs::create_dir_all(second.path.join("checkpoint").join(&settings.name)).unwrap();
    assert_eq!(settings.name, second.load().unwrap().name);
}
