use super::*;
use crate::parse_type;

fn value(text: &str, type_text: &str) -> ArrayRef {
    let value = literal(text, &parse_type(type_text).unwrap(), TimeZone::default());
    value.unwrap_or_else(|| panic!("`{text}` is no {type_text}"))
}

fn convert(text: &str, from: &str, to: &str, zone: &str) -> Result<ArrayRef, String> {
    let array = value(text, from);
    let to = target_type(array.data_type(), &parse_type(to).unwrap());
    let conversion = Conversion {
        zone: zone.parse().unwrap(),
        keeps_spelling: false,
        widens_floats_exactly: false,
    };
    conversion.convert(&array, &to).map_err(|error| match error {
        ConvertError::Misfit { path, complaint, .. } => format!("{path} {complaint}"),
        ConvertError::Arrow(cause) => panic!("{cause}"),
    })
}

#[test]
fn values_that_survive_are_converted() {
    for (given, from, to, expected) in [
        ("10115", "int", "string", "10115"),
        ("1.5", "decimal(4,2)", "string", "1.50"),
        ("-0.05", "decimal(4,2)", "string", "-0.05"),
        ("3", "double", "string", "3"),
        ("1e15", "double", "string", "1e+15"),
        ("0.00001", "double", "string", "1e-05"),
        ("1000000", "float", "string", "1e+06"),
        ("-inf", "double", "string", "-Infinity"),
        ("0.1", "float", "double", "0.1"),
        ("0.1", "double", "float", "0.1"),
        ("NaN", "double", "float", "NaN"),
        ("1152921504606846976", "long", "double", "1152921504606846976"),
        ("1152921504606846976", "double", "long", "1152921504606846976"),
        ("-9223372036854775808", "long", "decimal(21,2)", "-9223372036854775808"),
        ("12.30", "decimal(4,2)", "decimal(9,4)", "12.3"),
        ("12.00", "decimal(4,2)", "int", "12"),
        ("1.5", "string", "decimal(4,2)", "1.50"),
        ("1", "int", "boolean", "true"),
        ("2031-03-04", "date", "timestamp", "2031-03-04T00:00:00Z"),
        ("2031-03-04 05:06:10.5Z", "timestamp", "string", "2031-03-04 05:06:10.5+00"),
        ("2031-03-04 05:06:00", "local timestamp", "string", "2031-03-04 05:06:00"),
        ("c3a9", "bytes", "string", "é"),
        ("[1,null]", "array<int>", "array<string>", r#"["1",null]"#),
        (r#"{"a":[1]}"#, "map<array<int>>", "map<array<long>>", r#"{"a":[1]}"#),
        (r#"{"a":1}"#, "record<a: int, b: int>", "record<a: long, c: date>", r#"{"a":1}"#),
    ] {
        let converted = convert(given, from, to, "UTC");
        assert_eq!(converted, Ok(value(expected, to)), "{given} from {from} to {to}");
    }
}

#[test]
fn values_that_would_change_are_named() {
    for (given, from, to, named) in [
        ("3000000000", "long", "int", "`3000000000`"),
        ("9007199254740993", "long", "double", "`9007199254740993`"),
        ("1.25", "decimal(4,2)", "decimal(4,1)", "`1.25`"),
        ("99.5", "decimal(3,1)", "decimal(3,2)", "`99.5`"),
        ("0.123456789", "double", "float", "`0.123456789`"),
        ("NaN", "double", "long", "`NaN`"),
        ("007", "string", "int", "`007`"),
        ("1e99999", "string", "double", "`1e99999`"),
        ("", "string", "long", "``"),
        ("2", "int", "boolean", "`2`"),
        ("2031-03-04 05:06", "timestamp", "date", "`2031-03-04 05:06:00+00`"),
        ("ff", "bytes", "string", "`ff`"),
        ("[1]", "array<int>", "long", "`[1]`"),
        (r#"{"a":[1,1.5]}"#, "record<a: array<float>>", "record<a: array<int>>", ".a holds `1.5`"),
        (r#"{"b":7}"#, "record<a: int, b: int>", "record<a: long>", ".b holds `7`"),
    ] {
        let complaint = convert(given, from, to, "UTC").unwrap_err();
        assert!(complaint.contains(named), "{given} from {from} to {to}: {complaint}");
    }
}

#[test]
fn a_date_begins_at_midnight_in_the_tables_zone() {
    let converted = convert("2031-03-04", "date", "timestamp", "Europe/Paris");
    assert_eq!(converted, Ok(value("2031-03-03T23:00:00Z", "timestamp")));
    // This instant and the one an hour later would be the same local time.
    convert("2031-10-26T00:30:00Z", "timestamp", "local timestamp", "Europe/Paris").unwrap_err();
}

#[test]
fn a_change_is_lossless_only_if_no_value_can_fail() {
    let holds =
        |from, to| scalar::casts_exactly(&parse_type(from).unwrap(), &parse_type(to).unwrap());
    for (from, to) in [
        ("int", "long"),
        ("int", "double"),
        ("int", "decimal(12,2)"),
        ("decimal(5,2)", "decimal(7,4)"),
    ] {
        assert!(holds(from, to) && !holds(to, from), "{from} to {to}");
    }
    for (from, to) in
        [("long", "double"), ("int", "decimal(11,2)"), ("decimal(5,2)", "decimal(5,3)")]
    {
        assert!(!holds(from, to), "{from} to {to}");
    }
}

#[test]
fn a_given_number_keeps_its_digits_or_is_refused() {
    let digits = "12345678901234567.89";
    let list = value(&format!("[{digits}]"), "array<decimal(20,2)>");
    assert_eq!(&list.as_list::<i32>().value(0), &value(digits, "decimal(20,2)"));
    assert_eq!(literal("1.0e50", &DataType::Float32, TimeZone::default()), None);
}
