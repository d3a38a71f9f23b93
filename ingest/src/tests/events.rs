//! Fuzzes the parser with mutated Debezium events.

use super::fuzz::{mutant, seeds};
use super::{Folder, Loaded};
use crate::target::Rules;

const ROW: &str = r#"{"id":1,"price":"BNI=","rate":{"scale":2,"value":"AQ=="},"at":1700000000000000,
"day":19000,"time":5,"tags":["a"],"blob":"AAE=","note":"__debezium_unavailable_value"}"#;
const FIELDS: &str = r#"[{"field":"id","type":"int64"},{"field":"price","type":"bytes",
"name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2","connect.decimal.precision":"9"}},
{"field":"rate","type":"struct","name":"io.debezium.data.VariableScaleDecimal"},
{"field":"at","type":"int64","name":"io.debezium.time.MicroTimestamp"},
{"field":"day","type":"int32","name":"io.debezium.time.Date"},
{"field":"time","type":"int64","name":"io.debezium.time.MicroTime"},
{"field":"tags","type":"array","items":{"type":"string"}},{"field":"blob","type":"bytes"},
{"field":"note","type":"string","default":""}]"#;

fn load(folder: &Folder, lines: &[&[u8]]) -> Loaded {
    folder.write("events", lines.join(&b'\n'));
    let inputs = folder.open("events", "--format debezium-json").unwrap();
    Loaded::with_rules(inputs, Rules { key: vec!["id".to_owned()], ..Rules::default() }, None, None)
}

#[test]
fn a_mutated_event_gives_rows_or_an_error() {
    let event = |source| format!(r#"{{"before":{ROW},"after":{ROW},"source":{source},"op":"u"}}"#);
    let (postgres, mysql) =
        (event(r#"{"lsn":7}"#), event(r#"{"file":"bin.000003","pos":9,"row":1}"#));
    let whole = format!(
        r#"{{"schema":{{"fields":[{{"field":"after","fields":{FIELDS}}}]}},"payload":{postgres}}}"#
    );
    let (folder, [whole, bare]) = (Folder::new(), [whole, mysql].map(|it| it.replace('\n', "")));
    assert!(load(&folder, &[whole.as_bytes()]).rows()[0].contains("12.34"));
    for seed in seeds(1000) {
        let mutant = mutant([&whole, &bare][seed as usize % 2].as_bytes(), seed, false);
        let loaded = load(&folder, &[whole.as_bytes(), &mutant.bytes]);
        assert!(loaded.error.is_some() || !loaded.delivered().is_empty());
        assert!(!loaded.error.unwrap_or_default().contains("panic"));
    }
}
