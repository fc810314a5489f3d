//! The contract of `Store`. `scripts/hadoop` runs it against S3 and HDFS too.

use std::time::{Duration, SystemTime};

use super::*;

fn opened(target: serde_json::Value) -> Result<Arc<dyn Store>> {
    open(&serde_json::from_value(target).unwrap(), Path::new("/etc/cdc"), &Cancel::default())
}

fn paths(store: &dyn Store, folder: &str) -> Vec<String> {
    store.list(folder).unwrap().into_iter().map(|file| file.path).collect()
}

fn keeps_the_contract(store: &dyn Store) {
    let odd = "t/city=S%2Fão +x&y/a.parquet";
    assert_eq!((store.read(odd), store.exists(odd), store.list("t")), (Ok(None), Ok(false), Ok(vec![])));
    assert_eq!((store.create(odd, "first".into()), store.create(odd, "first".into())), (Ok(true), Ok(false)));
    assert_eq!(store.create(odd, "other".into()), Ok(false));
    assert_eq!((store.read_range(odd, 1..4), store.exists(odd)), (Ok("irs".into()), Ok(true)));
    let short = store.read_range(odd, 1..6).unwrap_err().cause;
    assert!(short.contains("t/city=…/a.parquet is missing"), "{short}");
    store.put(odd, "second".into()).unwrap();
    store.put("t2/empty", Bytes::new()).unwrap();
    assert_eq!(store.list("t"), Ok(vec![Listed { path: odd.into(), size: 6 }]));
    assert_eq!((store.read("t2/empty"), store.exists("t2/empty")), (Ok(Some(Bytes::new())), Ok(true)));

    let moved = "u/k=%25 +é/b";
    assert_eq!((store.rename(odd, moved), store.rename(odd, moved)), (Ok(true), Ok(false)));
    store.put(odd, "third".into()).unwrap();
    assert_eq!((store.rename(odd, moved), store.read(moved)), (Ok(true), Ok(Some("third".into()))));

    let large: Bytes = (0..2 * CHUNK as u32 + 5).map(|at| (at % 251) as u8).collect();
    let local = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&local, &large).unwrap();
    store.upload("large", local.path()).unwrap();
    assert!(store.read("large").unwrap().unwrap() == large);
    assert_eq!(paths(store, ""), ["large", "t2/empty", moved]);

    let winners: Vec<_> = std::thread::scope(|scope| {
        let racers = ["0", "1", "2", "3", "4", "5"].map(|id| (id, scope.spawn(move || store.create("v1", id.into()))));
        racers.into_iter().filter_map(|(id, racer)| racer.join().unwrap().unwrap().then_some(Bytes::from(id))).collect()
    });
    assert_eq!(winners, [store.read("v1").unwrap().unwrap()]);

    store.delete(&["large", "t2/empty", "never/there", moved, "v1"].map(String::from)).unwrap();
    assert_eq!(store.list(""), Ok(vec![]));
    for outside in ["../x", "a/../../x", "/x", "a//b"] {
        assert!(store.put(outside, Bytes::new()).unwrap_err().cause.contains("not a path within the lake"));
    }
}

#[test]
fn a_folder_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    keeps_the_contract(
        &*opened(serde_json::json!({"url": format!("file://{}/a b", folder.path().display())})).unwrap(),
    );
}

#[test]
#[ignore = "needs a server, whose [target] section STORE_UNDER_TEST has as JSON"]
fn a_server_keeps_the_contract() {
    keeps_the_contract(&*opened(std::env::var("STORE_UNDER_TEST").unwrap().parse().unwrap()).unwrap());
}

#[test]
fn what_a_crash_or_hadoop_has_left_in_a_folder_goes() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder::Folder::new(folder.path().into(), &Cancel::default());
    let [old, new, checksum] = [".cdc-1.tmp", ".cdc-2.tmp", ".hint.crc"].map(|name| folder.path().join(name));
    for (file, age) in [(&old, 7200), (&new, 0), (&checksum, 0)] {
        std::fs::File::create(file).unwrap().set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
    }
    store.put("hint", "1".into()).unwrap();
    assert_eq!(paths(&store, ""), ["hint"]);
    assert_eq!([old, new, checksum].map(|file| file.exists()), [false, true, false]);
}

#[test]
fn a_url_is_read_or_refused() {
    let root = |url| match Location::parse(url, Path::new("/etc/cdc")) {
        Ok(Location::Folder(path)) => path.display().to_string(),
        Ok(Location::S3(place) | Location::Hdfs(place)) => place.root,
        Err(error) => error.cause,
    };
    for (url, expected) in [
        (" FILE:///data//my%20lake/ ", "/data/my lake"),
        ("file://localhost/data", "/data"),
        ("file:../lake", "/etc/lake"),
        ("S3A://bucket//a/b/", "s3a://bucket/a/b"),
        ("s3://bucket", "s3://bucket"),
        ("hdfs://nn:8020/lake", "hdfs://nn:8020/lake"),
    ] {
        assert_eq!(root(url), expected);
    }
    for url in ["file://data/lake", "file:///", "s3://id:secret@b/x", "s3://b:9000/x", "s3://b/x?a=secret", "hdfs:///x"]
    {
        assert!(root(url).starts_with("target.url ") && !root(url).contains("secret"), "{url}");
    }
}
