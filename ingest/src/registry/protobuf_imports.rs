//! The Protobuf files that Confluent's serializers import without registering them, other than those of
//! `google/protobuf`.

const MONTHS: &str =
    "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER";

/// Returns the text of the file that is imported as `path`.
pub(super) fn built_in(path: &str) -> Option<String> {
    let (folder, file) = path.strip_suffix(".proto")?.rsplit_once('/')?;
    let (package, content) = match (folder, file) {
        ("google/type", _) => ("google.type", google_type(file)?),
        ("confluent/type" | "confluent/types", "decimal") => {
            ("confluent.type", message("Decimal", "bytes value, uint32 precision, int32 scale"))
        }
        ("confluent/type", "variant") => {
            ("confluent.type", message("Variant", "bytes metadata, bytes value"))
        }
        ("confluent", "meta") => ("confluent", annotations()),
        _ => return None,
    };
    Some(format!("syntax = \"proto3\"; package {package}; {content}"))
}

fn google_type(file: &str) -> Option<String> {
    Some(match file {
        "calendar_period" => enumeration(
            "CalendarPeriod",
            "CALENDAR_PERIOD",
            "DAY WEEK FORTNIGHT MONTH QUARTER HALF YEAR",
        ),
        "dayofweek" => enumeration(
            "DayOfWeek",
            "DAY_OF_WEEK",
            "MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY",
        ),
        "month" => enumeration("Month", "MONTH", MONTHS),
        "color" => {
            import("wrappers")
                + &message(
                    "Color",
                    "float red, float green, float blue, google.protobuf.FloatValue alpha",
                )
        }
        "date" => message("Date", "int32 year, int32 month, int32 day"),
        "datetime" => {
            let fields = "int32 year, int32 month, int32 day, int32 hours, int32 minutes, int32 seconds, \
                          int32 nanos, google.protobuf.Duration utc_offset, TimeZone time_zone";
            import("duration")
                + &message("DateTime", fields)
                + &message("TimeZone", "string id, string version")
        }
        "decimal" => message("Decimal", "string value"),
        "expr" => {
            message("Expr", "string expression, string title, string description, string location")
        }
        "fraction" => message("Fraction", "int64 numerator, int64 denominator"),
        "interval" => {
            let fields = "google.protobuf.Timestamp start_time, google.protobuf.Timestamp end_time";
            import("timestamp") + &message("Interval", fields)
        }
        "latlng" => message("LatLng", "double latitude, double longitude"),
        "localized_text" => message("LocalizedText", "string text, string language_code"),
        "money" => message("Money", "string currency_code, int64 units, int32 nanos"),
        "phone_number" => {
            let fields = "optional string e164_number, ShortCode short_code, string extension";
            message("PhoneNumber", fields)
                + &message("ShortCode", "string region_code, string number")
        }
        "postal_address" => message(
            "PostalAddress",
            "int32 revision, string region_code, string language_code, string postal_code, \
             string sorting_code, string administrative_area, string locality, string sublocality, \
             repeated string address_lines, repeated string recipients, string organization",
        ),
        "quaternion" => message("Quaternion", "double x, double y, double z, double w"),
        "timeofday" => {
            message("TimeOfDay", "int32 hours, int32 minutes, int32 seconds, int32 nanos")
        }
        _ => return None,
    })
}

/// The options with which Confluent's tools annotate a schema.
fn annotations() -> String {
    let targets = [
        ("File", "file"),
        ("Message", "message"),
        ("Field", "field"),
        ("Enum", "enum"),
        ("EnumValue", "enum_value"),
    ];
    let extensions = targets.map(|(target, prefix)| {
        format!("extend google.protobuf.{target}Options {{ Meta {prefix}_meta = 1088; }}")
    });
    let meta = "string doc, map<string,string> params, repeated string tags, repeated Rule rules";
    import("descriptor")
        + &message("Meta", meta)
        + &message("Rule", "string name, string doc, string expr, string sql")
        + &extensions.concat()
}

fn import(file: &str) -> String {
    format!("import \"google/protobuf/{file}.proto\";")
}

/// Declares a message whose fields are numbered from 1.
fn message(name: &str, fields: &str) -> String {
    format!("message {name} {{ {} }}", numbered(fields.split(", ")))
}

/// Declares an enum whose values are numbered from 1, after the one that means none.
fn enumeration(name: &str, prefix: &str, values: &str) -> String {
    format!("enum {name} {{ {prefix}_UNSPECIFIED = 0; {} }}", numbered(values.split(' ')))
}

fn numbered<'a>(members: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(members.zip(1..).map(|(member, number)| format!("{member} = {number};")))
        .concat()
}
