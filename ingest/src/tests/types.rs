//! Which type values get, and which values a type takes.

use arrow::datatypes::{DataType, TimeUnit};

use super::{Loaded, load, numbers, table};

/// Loads a CSV file of one column, whose `values` are separated by `;`.
fn column(values: &str, flags: &str, data_type: Option<&DataType>) -> Loaded {
    let content = format!("v\n{}\n", values.replace(';', "\n"));
    let schema = data_type.map(|data_type| table(&[("v", data_type.clone())]));
    load("a.csv", content, &format!("--delimiter ^ {flags}"), schema)
}

#[test]
fn inference_picks_the_narrowest_type_that_loses_nothing() {
    let timestamp = r#"Timestamp(µs, "UTC")"#;
    for (values, data_type, rows) in [
        ("1;-2;NA; 0 ", "Int64", "1;-2;~;0"),
        ("9223372036854775807", "Int64", "9223372036854775807"),
        ("1;2.5;1e3;-inf;NaN", "Float64", "1.0;2.5;1000.0;-inf;NaN"),
        ("10.357019999999999", "Float64", "10.357019999999999"),
        ("0.10000000000000001", "Float64", "0.1"),
        ("TRUE;false;NULL", "Boolean", "true;false;~"),
        ("1965-01-31;2024/1/5", "Date32", "1965-01-31;2024-01-05"),
        ("31.01.2024;Feb 3, 2024", "Date32", "2024-01-31;2024-02-03"),
        ("3-Feb-2024;3 March 2024", "Date32", "2024-02-03;2024-03-03"),
        ("2024-01-31", "Date32", "2024-01-31"),
        ("1.2.2024;31.12.9999", "Date32", "2024-02-01;9999-12-31"),
        ("20240131T130207Z", timestamp, "2024-01-31T13:02:07Z"),
        (
            "2024-01-31;2024-01-31 1:02 PM;2024-01-31T00:00:00.000001000+05:30",
            timestamp,
            "2024-01-31T00:00:00Z;2024-01-31T13:02:00Z;2024-01-30T18:30:00.000001Z",
        ),
    ] {
        let loaded = column(values, "", None);
        assert_eq!(loaded.types(), [format!("v {data_type}")], "{values}");
        assert_eq!(loaded.rows().join(";"), rows);
    }
}

#[test]
fn whatever_would_lose_something_stays_a_string() {
    for values in [
        "1;007",
        "+4930123456",
        "9223372036854775808",
        "9007199254740993;0.5",
        "0.12345678901234567890",
        "1e999",
        "1e-999",
        "2024-01-31T00:00:00.123456789Z",
        "2024-02-30",
        "10.1.7601;6.1.7601",
        "4711-1-2",
        "10-1-7601",
        "A1;12;B7;C3;D4;13",
        "(030);(040)",
        "\"NA\"",
        "192.168.100.200",
        "1,2,3",
        "Nan",
        "1;true",
    ] {
        let loaded = column(values, "", None);
        assert_eq!(loaded.types(), ["v Utf8"], "{values}");
        assert_eq!(loaded.rows().join(";"), values.replace('"', ""));
    }
}

#[test]
fn where_a_string_may_be_the_wrong_type_the_user_decides() {
    let rare_words = numbers(0..100).join(";") + ";a;b;c;d;e";
    for (values, parts) in [
        ("kg;1", ["line 2", "units"]),
        ("1;2;#DIV/0!", ["line 4", "text among numbers"]),
        ("-;-;?;-;1.5", ["line 2", "text among numbers"]),
        ("2024-01-31;2024-02-30;2024-03-01", ["line 3", "`2024-02-30`"]),
        (&rare_words, ["line 102", "`a`"]),
        ("1/31/24", ["line 2", "century"]),
        ("1.2.2024", ["version", "--date-order"]),
        ("$12.50;$3", ["line 2", "currency"]),
        ("1;15%", ["line 3", "percent"]),
        ("１２．５", ["line 2", "full-width"]),
        ("2.5;(1.25)", ["line 3", "parentheses"]),
        ("NA;NA", ["line 2", "null or text"]),
    ] {
        let refused = column(values, "", None);
        refused.assert_refused(&parts);
        refused.assert_refused(&["--column-type v=string"]);
        assert_eq!(column(values, "--column-type v=string", None).rows().join(";"), values);
    }
}

#[test]
fn a_stated_type_takes_the_place_of_the_inferred_one() {
    let record = r#"{"a b": {"2x": "1.50", "tags": []}, "n": null, "any": {"x": 1}}"#;
    let flags = "--column-type a_b.2x=decimal(5,2) --column-type a_b.tags=int \
                 --column-type N=Date --column-type any=string";
    let loaded = load("a.jsonl", record, flags, None);
    assert_eq!(
        loaded.types(),
        [
            r#"a_b Struct("_2x": Decimal128(5, 2), "tags": List(Int32, field: 'element'))"#,
            "n Date32",
            "any Utf8"
        ]
    );
    assert_eq!(loaded.rows(), [r#"{_2x: 1.50, tags: []}|~|{"x": 1}"#]);
}

#[test]
fn a_late_fraction_makes_a_double() {
    let loaded = column(&(numbers(0..20_000).join(";") + ";0.5"), "", None);
    assert_eq!(loaded.types(), ["v Float64"]);
    assert_eq!(loaded.rows()[19_999..], ["19999.0", "0.5"]);
}

#[test]
fn the_date_order_is_the_users_to_state() {
    assert_eq!(column("01/02/2024", "--date-order dmy", None).rows(), ["2024-02-01"]);
    assert_eq!(column("1/2/2024", "--date-order mdy", None).rows(), ["2024-01-02"]);
    column("1/2/2024;31/1/2024", "--date-order mdy", None)
        .assert_refused(&["line 3", "--date-order"]);
}

#[test]
fn a_type_takes_exactly_what_it_can_hold() {
    let millis = DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()));
    let local = DataType::Timestamp(TimeUnit::Microsecond, None);
    for (data_type, values, rows, misfits) in [
        (DataType::Int32, "-2147483648;12.0;1e3;07", "-2147483648;12;1000;7", "2147483648;1.5;x"),
        (DataType::Int64, "-9223372036854775808", "-9223372036854775808", "9223372036854775808"),
        (DataType::Float32, "0.1;16777216;inf", "0.1;16777216.0;inf", "1e39;16777217"),
        (DataType::Float64, "\u{2212}0.5;-0", "-0.5;-0.0", "1e309;9007199254740993;1,5"),
        (
            DataType::Decimal128(5, 2),
            "999.99;-1.500;15e-1;0",
            "999.99;-1.50;1.50;0.00",
            "1000;0.001;1e99;NaN",
        ),
        (DataType::Boolean, "True;0;yes", "true;false;true", "2"),
        (
            DataType::Date32,
            "0001-01-01;+10000-01-01;2024-01-31 00:00:00",
            "0001-01-01;+10000-01-01;2024-01-31",
            "2024-01-31 00:00:01;2023-02-29;45306",
        ),
        (
            millis,
            "1965-03-04T05:06:07.089Z;2031-03-04 05:06:07-0100",
            "1965-03-04T05:06:07.089Z;2031-03-04T06:06:07Z",
            "2024-01-31T00:00:00.0001Z;1700000000;2024-01-31T24:00:00Z",
        ),
        (
            local,
            "9999-12-31T23:59:59.999999",
            "9999-12-31T23:59:59.999999",
            "2024-01-31T00:00:00+01:00;2024-01-31T00:00:00.0000001",
        ),
        (DataType::Binary, "00fF;\"\"", "00ff;", "abc;zz"),
        (DataType::FixedSizeBinary(2), "00ff;NA", "00ff;~", "00"),
    ] {
        assert_eq!(column(values, "", Some(&data_type)).rows().join(";"), rows);
        for misfit in misfits.split(';') {
            column(misfit, "", Some(&data_type))
                .assert_refused(&[&format!("line 2, field `v`: `{misfit}`"), "--schema"]);
        }
    }
}

#[test]
fn a_json_number_reaches_a_decimal_with_every_digit() {
    let digits = "1234567890123456789012345678.0123456789";
    let schema = table(&[("v", DataType::Decimal128(38, 10))]);
    let loaded = load("a.jsonl", format!("{{\"v\":{digits}}}"), "", Some(schema));
    assert_eq!(loaded.rows(), [digits]);
}
