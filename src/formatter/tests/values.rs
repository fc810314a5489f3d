//! Values that no test of a default database reaches.

use serde_json::json;

use super::*;

/// The value as JSON has it, and whether its text went along.
fn published(toml: &str, kind: ColumnType, source: &str) -> (serde_json::Value, bool) {
    let mut rig = Rig::new(&format!("[formatter]\nencoding = 'json'\n{toml}"));
    let plan = rig.plan(table("t", [kind]));
    rig.change(&plan, change(None, Some(&[text(source)]))).unwrap();
    let json = rig.last_json();
    (json["after"]["c0"].clone(), json["exact"]["after.c0"] == source)
}

#[test]
fn money_takes_the_scale_of_its_currency() {
    for (scale, source, plain) in
        [(0, "-$12.34", "-1234"), (3, "$0.05", "0.005"), (0, "$0.00", "0"), (2, "$1,000.00", "1000.00")]
    {
        assert_eq!(published("", ColumnType::Money { scale }, source), (json!(plain), false));
    }
}

#[test]
fn a_decimal_that_outgrew_its_declared_type_is_null_beside_its_text() {
    for source in ["100.00", "1.234", "Infinity"] {
        assert_eq!(published("", ColumnType::Decimal { precision: 4, scale: 2 }, source), (json!(null), true));
    }
}

#[test]
fn a_number_beyond_a_double_is_the_nearest_finite_one() {
    let double = |source: &str| published("decimals = 'double'", ColumnType::Numeric, source);
    assert_eq!(double(&format!("-1{}", "0".repeat(400))), (json!(f64::MIN), true));
    assert_eq!(double(&format!("0.{}1", "0".repeat(400))), (json!(0.0), true));
    assert_eq!(double("Infinity"), (json!("Infinity"), false));
    assert_eq!(double("0.000"), (json!(0.0), false));
}

#[test]
fn a_count_of_three_bytes_is_moved_in_front_of_its_items() {
    use crate::formatter::encoding::{Avro, Encoding};
    let mut out = vec![9];
    let start = Avro::array(&mut out);
    out.extend([2; 10_000]);
    Avro::end_array(&mut out, start, 10_000);
    assert_eq!(out, [&[9, 0xa0, 0x9c, 0x01][..], &[2; 10_000], &[0]].concat());
}
