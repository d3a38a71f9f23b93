//! JSON records.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};

use super::{Folder, Loaded, load, numbers, table};

fn json(content: &str) -> Loaded {
    load("a.json", content, "", None)
}

#[test]
fn records_may_be_lines_spread_out_or_an_array() {
    for content in [
        "{\"a\":1,\"b\":\"x}\"}\n{\"b\":null,\"a\":2}",
        "\u{feff}{\"a\":1,\"b\":\"x}\"}\r\n\r\n{\"a\":2}\r\n",
        "{\n  \"a\": 1,\n  \"b\": \"x}\"\n}\n{\n  \"a\": 2\n}\n",
        "[{\"a\":1,\"b\":\"x}\"},\n {\"a\":2, \"_hoodie_commit_time\": \"1\"}]\n",
    ] {
        assert_eq!(json(content).rows(), ["1|x}", "2|~"], "{content:?}");
    }
}

#[test]
fn records_that_start_alike_are_still_told_apart() {
    let start = r#"{"s":{"t":["}{\""]}"#;
    let records =
        [r#","a":1}"#, r#","a":2} "#, "}\n\n", r#" ,"a":3}"#].map(|it| format!("{start}{it}"));
    let content = format!("{}{{\"s\":{{}},\"a\":4}}{}", records.concat(), records[0]);
    let numbers = json(&content)
        .rows()
        .iter()
        .map(|row| row.rsplit('|').next().unwrap().to_owned())
        .collect::<Vec<_>>();
    assert_eq!(numbers, ["1", "2", "~", "3", "4", "1"]);
}

#[test]
fn nested_values_are_inferred_and_renamed() {
    let folder = Folder::new();
    folder.write(
        "a.jsonl",
        r#"{"ship to": {"post code": "01"}, "n": [1], "any": 1, "ver": "1.2.2024", "id": "7", "x": 1}
           {"ship to": {"day": "2024-01-31"}, "n": [2.5, null], "any": {"a": [1]}, "x": NaN}"#,
    );
    let mut inputs = folder.open("a.jsonl", "").unwrap();
    let schema = Some(super::infer(&mut inputs).unwrap());
    let stored: Vec<_> =
        inputs.infer_schema().unwrap().renamed.into_iter().map(|pair| pair.1).collect();
    assert_eq!(stored, ["ship_to", "ship_to.post_code"]);
    let loaded = Loaded::new(inputs, schema, None);
    assert_eq!(
        loaded.types(),
        [
            r#"ship_to Struct("post_code": Utf8, "day": Date32)"#,
            "n List(Float64, field: 'element')",
            "any Utf8",
            "ver Utf8",
            "id Utf8",
            "x Float64",
        ]
    );
    assert_eq!(
        loaded.rows(),
        [
            "{post_code: 01, day: ~}|[1.0]|1|1.2.2024|7|1.0",
            r#"{post_code: ~, day: 2024-01-31}|[2.5, ~]|{"a": [1]}|~|~|NaN"#,
        ]
    );
}

#[test]
fn escapes_are_decoded() {
    let loaded = json(r#"{"\u0061": "\"\\\/\b\f\n\r\t\u00e9\ud83d\ude00."}"#);
    assert_eq!(loaded.types(), ["a Utf8"]);
    assert_eq!(loaded.rows(), ["\"\\/\u{8}\u{c}\n\r\té😀."]);
}

#[test]
fn the_delete_marker_is_in_the_batch_but_not_in_the_schema() {
    let loaded = json("{\"a\":1}\n{\"a\":2,\"_hoodie_is_deleted\":true}");
    assert_eq!(loaded.types(), ["a Int64"]);
    assert_eq!(loaded.rows(), ["1|~", "2|true"]);
}

#[test]
fn a_broken_record_is_refused_at_its_line() {
    for (record, part) in [
        (r#"{"a":2"#, "the record ends"),
        (r#"{"a":"2}"#, "closing quote"),
        (r#"{"a":2,}"#, "a key"),
        (r#"{a:2}"#, "a key"),
        (r#"{"a":two}"#, "field `a`"),
        (r#"{"a":"\ud83d"}"#, "whole character"),
        (r#"{"a":2,"a":3}"#, "twice"),
        (r#"{"b":2}"#, "no column `b`"),
        ("42", "must be a JSON object"),
    ] {
        let content = format!("{{\"a\":1}}\n{record}\n{{\"a\":3}}\n");
        let loaded = load("a.jsonl", content, "", Some(table(&[("a", DataType::Utf8)])));
        loaded.assert_refused(&["a.jsonl, line 2", part]);
        assert_eq!(loaded.delivered(), ["1"]);
    }
    json("[{\"a\":1},\n{\"a\":2}").assert_refused(&["line 2", "cut short"]);
    json("{\"a\":1}\n{\"A\":2}").assert_refused(&["line 2", "`a` and `A`"]);
}

#[test]
fn maps_and_required_fields_are_checked() {
    let key = Field::new("key", DataType::Utf8, false);
    let value = Field::new("value", DataType::Int32, true);
    let map = Field::new_map("m", "key_value", key, value, false, true);
    let inner = Arc::new(Field::new("x", DataType::Int32, false));
    let schema = table(&[("m", map.data_type().clone()), ("s", DataType::Struct([inner].into()))]);
    let read = |name, content| load(name, content, "", Some(Arc::clone(&schema)));
    let expected = ["{a: 1, : ~}|{x: 2}", "{}|~"];
    let lines = r#"{"m": {"a": 1, "": null}, "s": {"X": 2}} {"m": {}}"#;
    assert_eq!(read("a.json", lines).rows(), expected);
    let fields = "m;s\n{\"a\":1,\"\":null};\"{\"\"x\"\":2}\"\n{};\n";
    assert_eq!(read("a.csv", fields).rows(), expected);

    read("a.json", r#"{"s": {}}"#).assert_refused(&["field `s.x`", "requires"]);
    read("a.json", r#"{"s": {"x": 1, "y": 2}}"#).assert_refused(&["field `s`", "no column `y`"]);
    read("a.json", r#"{"s": [1]}"#).assert_refused(&["field `s`", "not a JSON object"]);
    read("a.json", r#"{"m": {"a": 1, "a": 2}}"#).assert_refused(&["field `m`", "`a` twice"]);
}

#[test]
fn limits_hold_exactly() {
    let nested = |levels: usize| "{\"a\":".repeat(levels) + "1" + &"}".repeat(levels);
    assert_eq!(json(&nested(30)).rows().len(), 1);
    json(&nested(31)).assert_refused(&["line 1", "30 levels"]);
    json(&nested(100_000)).assert_refused(&["line 1", "30 levels"]);

    let wide = format!("{{\"c{}\":1}}", numbers(0..4097).join("\":1}\n{\"c"));
    json(&wide).assert_refused(&["line 4097", "4,096"]);
}

#[test]
fn plain_numbers_are_read_as_any_other() {
    let columns = table(&[("n", DataType::Int32), ("d", DataType::Decimal128(4, 2))]);
    let of = |record: &str| load("a.jsonl", format!("{record}\n"), "", Some(columns.clone()));
    for (record, row) in [
        (r#"{"n":0,"d":0.05}"#, "0|0.05"),
        (r#"{"n": -12, "d": -99.9}"#, "-12|-99.90"),
        (r#"{"n":2.0,"d":7}"#, "2|7.00"),
        (r#"{"n":1e2,"d":1.500}"#, "100|1.50"),
    ] {
        assert_eq!(of(record).rows(), [row]);
    }
    of(r#"{"n":2.5}"#).assert_refused(&["`n`", "rounded"]);
    of(r#"{"n":1,"d":100}"#).assert_refused(&["`d`", "out of range"]);
    of(r#"{"n":1,"d":0.001}"#).assert_refused(&["`d`", "rounded"]);
    of(r#"{"n":1,"n":2}"#).assert_refused(&["`n`"]);
    of(r#"{"n":-}"#).assert_refused(&["broken"]);
}
