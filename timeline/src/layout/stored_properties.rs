//! Maps `hoodie.properties` between version 9's keys and those that an older version stores.

use super::TableVersion;
use crate::Properties;

const PAYLOAD: &str = "hoodie.compaction.payload.class";
const STRATEGY: &str = "hoodie.record.merge.strategy.id";

const EVENT_TIME: &str = "EVENT_TIME_ORDERING";
const COMMIT_TIME: &str = "COMMIT_TIME_ORDERING";

/// The payload classes that merge as a merge mode does. The first of a mode is the one that weir stores.
const PAYLOADS: [(&str, &str); 3] = [
    ("org.apache.hudi.common.model.DefaultHoodieRecordPayload", EVENT_TIME),
    ("org.apache.hudi.common.model.EventTimeAvroPayload", EVENT_TIME),
    ("org.apache.hudi.common.model.OverwriteWithLatestAvroPayload", COMMIT_TIME),
];

const STRATEGIES: [(&str, &str); 2] = [
    ("eeb8d96f-b1e4-49fd-bbf8-28ac514178e5", EVENT_TIME),
    ("ce9acb64-bde0-424c-9b91-f6ebba25356d", COMMIT_TIME),
];

const GENERATORS: [(&str, &str); 3] = [
    ("org.apache.hudi.keygen.SimpleKeyGenerator", "SIMPLE"),
    ("org.apache.hudi.keygen.ComplexKeyGenerator", "COMPLEX"),
    ("org.apache.hudi.keygen.NonpartitionedKeyGenerator", "NON_PARTITION"),
];

/// Returns the first name in `names` that has this meaning.
fn name_of(names: &[(&'static str, &str)], meaning: Option<&str>) -> Option<&'static str> {
    names.iter().find(|(_, it)| Some(*it) == meaning).map(|(name, _)| *name)
}

/// The merge mode of a table that has only a payload class, as Hudi 1.x infers it.
fn mode_by_payload(stored: &Properties) -> &'static str {
    match stored.get(PAYLOAD) {
        Some(class) => PAYLOADS.iter().find(|it| it.0 == class).map_or("CUSTOM", |it| it.1),
        None if stored.get(Properties::PRECOMBINE).is_some() => EVENT_TIME,
        None => COMMIT_TIME,
    }
}

impl TableVersion {
    /// The properties that define a table's layout.
    pub(crate) fn layout_properties(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Six => &[("hoodie.timeline.layout.version", "1")],
            Self::Eight | Self::Nine => &[
                ("hoodie.timeline.layout.version", "2"),
                ("hoodie.timeline.path", "timeline"),
                ("hoodie.timeline.history.path", "history"),
                ("hoodie.table.format", "native"),
            ],
        }
    }

    /// Sets what a new table of this version has.
    pub(crate) fn initialise(self, properties: &mut Properties) {
        properties.set("hoodie.table.version", self);
        self.layout_properties().iter().for_each(|(key, value)| properties.set(key, value));
        if self == Self::Six {
            properties.set("hoodie.archivelog.folder", "archived");
            // With these, Hudi 1.1 and later spell a single key field as 0.15 and weir do.
            properties.set("hoodie.write.complex.keygen.new.encoding", true);
            properties.set("hoodie.write.complex.keygen.validation.enable", false);
        } else {
            properties.set("hoodie.table.initial.version", self);
            properties.set("hoodie.archivelog.folder", "history");
        }
    }

    /// Adds version 9's keys to the `stored` properties.
    pub(crate) fn read_properties(self, mut stored: Properties) -> Properties {
        if self == Self::Six {
            stored.set(Properties::MERGE_MODE, mode_by_payload(&stored));
        }
        if let Some(field) = stored.get(Properties::PRECOMBINE).filter(|_| self != Self::Nine) {
            stored.set(Properties::ORDERING, field.to_owned());
        }
        stored
    }

    /// Replaces version 9's keys with this version's.
    pub(crate) fn stored_properties(self, given: &Properties) -> Properties {
        let (mut stored, mode) = (given.clone(), given.get(Properties::MERGE_MODE));
        if self == Self::Nine {
            return stored;
        }
        stored.remove(Properties::ORDERING);
        stored.remove(Properties::PRECOMBINE);
        given.get(Properties::ORDERING).inspect(|field| stored.set(Properties::PRECOMBINE, field));
        if given.get(PAYLOAD).is_none() || mode != Some(mode_by_payload(given)) {
            name_of(&PAYLOADS, mode).inspect(|class| stored.set(PAYLOAD, class));
            let strategy = given.get(STRATEGY).and(name_of(&STRATEGIES, mode));
            strategy.inspect(|id| stored.set(STRATEGY, id));
        }
        if self == Self::Six {
            let class = name_of(&GENERATORS, given.get(Properties::GENERATOR));
            given
                .get(Properties::GENERATOR_CLASS)
                .or(class)
                .inspect(|class| stored.set(Properties::GENERATOR_CLASS, class));
            stored.remove(Properties::GENERATOR);
            stored.remove(Properties::MERGE_MODE);
        }
        stored
    }
}
