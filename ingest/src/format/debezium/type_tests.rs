//! Decodes single values under the schemas that Debezium's connectors give them.

use arrow::datatypes::{DataType, TimeUnit};
use base64::prelude::{BASE64_STANDARD, Engine};
use num_bigint::BigInt;
use serde_json::json;
use weir_table::type_name;

use crate::cdc::change_event::Value;
use crate::cdc::mirror::Unit;
use crate::format::debezium::encoding::Encoding;
use crate::format::debezium::types::{self, Typed};
use crate::syntax::stand_ins::{is_placeholder, is_zero};

fn typed(mut schema: serde_json::Value) -> Typed {
    schema["field"] = "x".into();
    let envelope = json!({"fields": [{"field": "after", "fields": [schema]}]});
    types::columns(&envelope.to_string()).unwrap().remove(0)
}

/// The name alone decides how a date or a time is read.
fn temporal(name: &str) -> Typed {
    typed(json!({"type": "int64", "name": format!("io.debezium.time.{name}")}))
}

fn decimal(precision: i32, scale: i32) -> Typed {
    let parameters =
        json!({"scale": scale.to_string(), "connect.decimal.precision": precision.to_string()});
    let name = "org.apache.kafka.connect.data.Decimal";
    typed(json!({"type": "bytes", "name": name, "parameters": parameters}))
}

fn shown(encoding: &Encoding, raw: &str) -> String {
    match encoding.decode(raw) {
        Ok(Value::LocalTimestamp(micros)) => format!("{micros} on the clocks"),
        Ok(Value::Instant(micros)) => format!("{micros} in UTC"),
        Ok(value) => value.to_string().replace('"', ""),
        Err(fault) => fault.reason().to_string(),
    }
}

fn shown_in(stored: &DataType, Typed { field, encoding, .. }: Typed, raw: &str) -> String {
    shown(&types::encoding_into(stored, field.data_type(), encoding, true).unwrap(), raw)
}

fn unscaled(digits: &str) -> String {
    let bytes = digits.parse::<BigInt>().unwrap().to_signed_bytes_be();
    format!("\"{}\"", BASE64_STANDARD.encode(bytes))
}

#[test]
fn only_a_timestamp_without_a_zone_is_on_the_clocks() {
    let fields = r#""year":1970,"month":1,"day":1,"hour":2,"minute":0,"second":1,"nanos":5000000"#;
    for (name, raw) in [
        ("Timestamp", "7201005"),
        ("MicroTimestamp", "7201005000"),
        ("NanoTimestamp", "7201005000000"),
        ("IsoTimestamp", r#""1970-01-01T02:00:01.005Z""#),
        ("StructuredTimestamp", &format!("{{{fields}}}")),
    ] {
        assert_eq!(shown(&temporal(name).encoding, raw), "7201005000 on the clocks", "{name}");
    }
    for (name, raw) in [
        ("ZonedTimestamp", r#""1970-01-01T02:00:01.0050000+02:00""#),
        ("StructuredZonedTimestamp", &format!(r#"{{{fields},"offsetSeconds":7200}}"#)),
    ] {
        assert_eq!(shown(&temporal(name).encoding, raw), "1005000 in UTC", "{name}");
    }
}

#[test]
fn infinity_is_an_end_of_the_years_1_to_9999() {
    let special = |sign| format!(r#"{{"year":null,"specialValue":"{sign}_INFINITY"}}"#);
    let (positive, negative) = (&*special("POSITIVE"), &*special("NEGATIVE"));
    for (name, future, past) in [
        ("Date", "2146033979", "-2147472691"),
        ("IsoDate", r#""+5877611-06-21Z""#, r#""-5877611-06-22Z""#),
        ("StructuredDate", positive, negative),
    ] {
        let ends = [future, past].map(|raw| shown(&temporal(name).encoding, raw));
        assert_eq!(ends, ["2932896", "-719162"], "{name}");
    }
    for (name, future, past) in [
        ("Timestamp", "9223372036825200000", "-9223372036832400000"),
        ("NanoTimestamp", "9223372036854775807", "-9223372036854775808"),
        ("ZonedTimestamp", r#""infinity""#, r#""-infinity""#),
        ("IsoTimestamp", r#""+292278994-08-16T23:00:00Z""#, r#""-292275055-05-16T23:00:00Z""#),
        ("StructuredZonedTimestamp", positive, negative),
    ] {
        let ends = [future, past].map(|raw| shown(&temporal(name).encoding, raw));
        assert_eq!(ends, ["253402300799999999 in UTC", "-62135596800000000 in UTC"], "{name}");
        let millis = DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()));
        assert_eq!(shown_in(&millis, temporal(name), future), "253402300799999000 in UTC");
    }
}

#[test]
fn a_time_of_day_is_text() {
    let fields = r#""hour":24,"minute":0,"second":0,"nanos":0"#;
    for (name, raw, text) in [
        ("Time", "36001120", "10:00:01.120000"),
        ("MicroTime", "-3020399000001", "-838:59:59.000001"),
        ("NanoTime", "36001123456700", "10:00:01.123456700"),
        ("IsoTime", r#""10:00:01Z""#, "10:00:01.000000"),
        ("IsoTime", r#""10:00:01.1234567Z""#, "10:00:01.123456700"),
        ("StructuredTime", &format!("{{{fields}}}"), "24:00:00.000000"),
        (
            "StructuredZonedTime",
            &format!(r#"{{{fields},"offsetSeconds":-1800}}"#),
            "24:00:00.000000-00:30",
        ),
    ] {
        assert_eq!(shown(&temporal(name).encoding, raw), text);
    }
}

#[test]
fn digits_beyond_the_microsecond_are_refused_or_kept_as_text() {
    for (name, raw, text) in [
        ("NanoTimestamp", "-100", "1969-12-31 23:59:59.9999999"),
        ("IsoTimestamp", r#""9999-12-31T23:59:59.9999999Z""#, "9999-12-31 23:59:59.9999999"),
        (
            "ZonedTimestamp",
            r#""2024-01-15T10:00:00.1234567+11:00""#,
            "2024-01-14 23:00:00.1234567+00",
        ),
    ] {
        assert!(shown(&temporal(name).encoding, raw).contains("finer than a microsecond"));
        assert_eq!(shown_in(&DataType::Utf8, temporal(name), raw), text);
    }
}

#[test]
fn a_day_that_does_not_exist_is_refused() {
    let zero = r#"{"year":0,"month":0,"day":0,"hour":0,"minute":0,"second":0,"nanos":0}"#;
    assert!(shown(&temporal("StructuredDate").encoding, zero).contains("is no date"));
    assert!(shown(&temporal("StructuredTimestamp").encoding, zero).contains("is no timestamp"));
}

#[test]
fn a_decimal_gets_the_least_type_that_holds_it() {
    let (long, padded) = ("9".repeat(90), format!("123{}", "0".repeat(2048)));
    for (precision, scale, digits, stored, value) in [
        (19, 4, "-12345", DataType::Decimal128(19, 4), "-1.2345"),
        (20, -2, "123", DataType::Decimal128(22, 0), "12300"),
        (20, -2, "0", DataType::Decimal128(22, 0), "0"),
        (2, 5, "12", DataType::Decimal128(5, 5), "0.00012"),
        (38, -2, "123", DataType::Utf8, "12300"),
        (100, 89, &long, DataType::Utf8, &format!("9.{}", &long[1..])),
        (5, 2046, &padded, DataType::Decimal128(7, 0), &format!("12300.{}", "0".repeat(2046))),
    ] {
        let column = decimal(precision, scale);
        assert_eq!(type_name(column.field.data_type()), type_name(&stored));
        assert_eq!(shown(&column.encoding, &unscaled(digits)), value);
    }
}

#[test]
fn bytes_without_a_schema_are_base64_in_either_alphabet_but_never_hex() {
    let encoding = Encoding::of_column(&DataType::Binary, "a", &Default::default(), None);
    assert_eq!([r#""+/8A""#, r#""-_8A""#].map(|raw| shown(&encoding, raw)), ["fbff00"; 2]);
    assert!(shown(&encoding, r#""c4ca4238a0b923820dcc509a6f75849b""#).contains("is hex"));
}

#[test]
fn a_string_column_without_a_schema_takes_its_unit() {
    let text = |unit| {
        shown(
            &Encoding::of_column(&DataType::Utf8, "a", &[("a".to_owned(), unit)].into(), None),
            "1000",
        )
    };
    assert_eq!(text(Unit::TimeMillis), "00:00:01.000000");
    assert_eq!(text(Unit::TimestampMillis), "1970-01-01 00:00:01");
}

#[test]
fn a_placeholder_is_known_in_each_spelling() {
    let text = "__debezium_unavailable_value";
    let hex: String = text.bytes().map(|it| format!("{it:02x}")).collect();
    for value in [
        json!(text),
        json!(BASE64_STANDARD.encode(text)),
        json!(hex),
        json!([text]),
        json!([BASE64_STANDARD.encode(text)]),
        json!(text.as_bytes()),
        json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]),
        json!({text: text}),
        json!(json!({text: text}).to_string()),
    ] {
        assert!(is_placeholder(&value.to_string()), "{value}");
    }
    for value in [json!([text, text]), json!(format!("{text}s")), json!({"a": text})] {
        assert!(!is_placeholder(&value.to_string()), "{value}");
    }
}

#[test]
fn a_zero_is_known_in_each_mode() {
    let epoch = r#"{"year":1970,"month":1,"day":1}"#;
    for raw in [r#""1970-01-01Z""#, r#""00:00:00Z""#, r#""0.00""#, epoch] {
        assert!(is_zero(raw), "{raw}");
    }
    for raw in
        [r#""1970-01-02Z""#, r#""0.01""#, r#""00""#, &epoch.replace("70", "71"), r#"{"x":1}"#]
    {
        assert!(!is_zero(raw), "{raw}");
    }
}
