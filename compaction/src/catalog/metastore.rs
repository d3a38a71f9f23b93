//! A client of Hive's metastore. It makes only calls that both Hive 2.3 and Hive 4 have.
//!
//! The numbers of fields and exceptions are those of `hive_metastore.thrift`.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use percent_encoding::percent_decode_str;
use weir_storage::{Error, Result, error};

use super::client::{Catalog, Column, Entry, Partitions, Values, is_same_location};
use super::thrift::{Connection, Thrift};

const PARTITIONS_A_CALL: usize = 100;

mod table {
    pub(super) const NAME: i16 = 1;
    pub(super) const DATABASE: i16 = 2;
    pub(super) const STORAGE: i16 = 7;
    pub(super) const PARTITION_KEYS: i16 = 8;
    pub(super) const PARAMETERS: i16 = 9;
    pub(super) const TYPE: i16 = 12;
    /// Hive 4 refuses to create a table that has an id.
    pub(super) const ID: i16 = 25;
}

mod storage {
    pub(super) const COLUMNS: i16 = 1;
    pub(super) const LOCATION: i16 = 2;
    pub(super) const INPUT_FORMAT: i16 = 3;
    pub(super) const OUTPUT_FORMAT: i16 = 4;
    pub(super) const SERDE: i16 = 7;
    pub(super) const SERDE_LIBRARY: i16 = 2;
    pub(super) const SERDE_PARAMETERS: i16 = 3;
}

mod partition {
    pub(super) const VALUES: i16 = 1;
    pub(super) const DATABASE: i16 = 2;
    pub(super) const TABLE: i16 = 3;
    pub(super) const STORAGE: i16 = 6;
    pub(super) const PARAMETERS: i16 = 7;
}

/// A method, and the number of its exception that is no failure here, if any.
#[derive(Clone, Copy)]
struct Method(&'static str, Option<i16>);

const GET_DATABASE: Method = Method("get_database", Some(1));
const CREATE_DATABASE: Method = Method("create_database", Some(1));
const GET_TABLE: Method = Method("get_table_req", Some(2));
const CREATE_TABLE: Method = Method("create_table", Some(1));
const ALTER_TABLE: Method = Method("alter_table_with_environment_context", None);
const DROP_TABLE: Method = Method("drop_table", Some(1));
const GET_PARTITION_NAMES: Method = Method("get_partition_names", None);
const GET_PARTITIONS: Method = Method("get_partitions_by_names", None);
const ADD_PARTITIONS: Method = Method("add_partitions_req", None);
const ALTER_PARTITIONS: Method = Method("alter_partitions", None);
const DROP_PARTITION: Method = Method("drop_partition", Some(1));

pub(super) struct Metastore {
    servers: Vec<String>,
}

impl Metastore {
    pub(super) fn new(servers: Vec<String>) -> Self {
        Self { servers }
    }

    /// Returns the result, or `None` for a method that has none or at its harmless exception.
    async fn call(
        &self,
        method: Method,
        entry: &Entry,
        arguments: impl Into<Thrift>,
    ) -> Result<Option<Thrift>> {
        Ok(self.call_each(method, entry, vec![arguments.into()]).await?.pop().flatten())
    }

    /// Makes the calls on one new connection, so that none is ever found closed after a quiet time.
    async fn call_each(
        &self,
        Method(method, harmless): Method,
        entry: &Entry,
        calls: Vec<Thrift>,
    ) -> Result<Vec<Option<Thrift>>> {
        if calls.is_empty() {
            return Ok(Vec::new());
        }
        let (servers, name) = (self.servers.clone(), entry.full_name());
        let send = move || {
            let failed = |cause| no_answer(&servers, method, &cause);
            let mut connection = Connection::open(&servers).map_err(failed)?;
            let call =
                |arguments| match connection.call(method, arguments).map_err(failed)?.pop_last() {
                    Some((0, result)) => Ok(Some(result)),
                    Some((number, exception)) if Some(number) != harmless => {
                        Err(refused(&servers, method, &name, &exception))
                    }
                    _ => Ok(None),
                };
            calls.iter().map(call).collect()
        };
        tokio::task::spawn_blocking(send).await.map_err(Error::internal)?
    }

    async fn alter(&self, entry: &Entry, whole: &Thrift, cascades: bool) -> Result<()> {
        let context =
            [("CASCADE", cascades.to_string()), ("DO_NOT_UPDATE_STATS", "true".to_owned())];
        let context = Thrift::text_map(&context.map(|(key, value)| (key.to_owned(), value)).into());
        let arguments =
            names(entry).with([(3, table_struct(entry, whole)), (4, [(1, context)].into())]);
        self.call(ALTER_TABLE, entry, arguments).await.map(drop)
    }

    /// Calls `visit` with each registered partition that is among `wanted`, and returns all their values.
    async fn visit(
        &self,
        entry: &Entry,
        wanted: &Partitions,
        mut visit: impl FnMut(Values, &Thrift) + Send,
    ) -> Result<Vec<Values>> {
        let listed = self
            .call(GET_PARTITION_NAMES, entry, names(entry).with([(3, Thrift::I16(-1))]))
            .await?;
        let listed: Vec<_> = listed.iter().flat_map(Thrift::items).map(Thrift::text).collect();
        let own: Vec<_> =
            listed.iter().filter(|name| wanted.contains_key(&values_of(name))).cloned().collect();
        for batch in own.chunks(PARTITIONS_A_CALL) {
            let found = self
                .call(GET_PARTITIONS, entry, names(entry).with([(3, Thrift::texts(batch))]))
                .await?;
            for found in found.iter().flat_map(Thrift::items) {
                visit(
                    found.get(partition::VALUES).items().iter().map(Thrift::text).collect(),
                    found,
                );
            }
        }
        Ok(listed.iter().map(|name| values_of(name)).collect())
    }
}

#[async_trait]
impl Catalog for Metastore {
    type Whole = Thrift;

    async fn table(&self, entry: &Entry) -> Result<Option<(Entry, Thrift)>> {
        let Some(result) = self.call(GET_TABLE, entry, [(1, names(entry))]).await? else {
            return Ok(None);
        };
        let (whole, descriptor) = (result.get(1), result.get(1).get(table::STORAGE));
        let stored = Entry {
            database: entry.database.clone(),
            name: entry.name.clone(),
            table_type: whole.get(table::TYPE).text(),
            location: descriptor.get(storage::LOCATION).text(),
            input_format: descriptor.get(storage::INPUT_FORMAT).text(),
            output_format: descriptor.get(storage::OUTPUT_FORMAT).text(),
            serde: descriptor.get(storage::SERDE).get(storage::SERDE_LIBRARY).text(),
            serde_parameters: descriptor
                .get(storage::SERDE)
                .get(storage::SERDE_PARAMETERS)
                .to_text_map(),
            columns: columns_of(descriptor.get(storage::COLUMNS)),
            partition_keys: columns_of(whole.get(table::PARTITION_KEYS)),
            parameters: whole.get(table::PARAMETERS).to_text_map(),
        };
        Ok(Some((stored, whole.clone())))
    }

    async fn create_table(&self, entry: &Entry) -> Result<()> {
        let database = Thrift::from([(1, entry.database.as_str().into())]);
        if self.call(GET_DATABASE, entry, database.clone()).await?.is_none() {
            self.call(CREATE_DATABASE, entry, [(1, database)]).await?;
        }
        self.call(CREATE_TABLE, entry, [(1, table_struct(entry, &Thrift::EMPTY))]).await.map(drop)
    }

    async fn update_table(
        &self,
        entry: &Entry,
        (stored, mut whole): (Entry, Thrift),
    ) -> Result<()> {
        // A metastore cannot change partition keys, so the entry is made again. Its files stay.
        if stored.partition_keys != entry.partition_keys {
            if let Thrift::Struct(fields) = &mut whole {
                fields.remove(&table::ID);
            }
            self.drop_table(entry).await?;
            return self
                .call(CREATE_TABLE, entry, [(1, table_struct(entry, &whole))])
                .await
                .map(drop);
        }
        let cascades = !entry.partition_keys.is_empty() && stored.columns != entry.columns;
        match self.alter(entry, &whole, cascades).await {
            // By default a metastore compares the old and the new type at each position, and so refuses
            // a dropped column or a new nested field. It accepts columns that go or come at the end.
            Err(refusal) if refusal.to_string().contains("types incompatible") => {
                let same =
                    entry.columns.iter().zip(&stored.columns).take_while(|(new, old)| new == old);
                let columns = entry.columns[..same.count().max(1)].to_vec();
                self.alter(&Entry { columns, ..entry.clone() }, &whole, cascades).await?;
                self.alter(entry, &whole, cascades).await
            }
            outcome => outcome,
        }
    }

    async fn drop_table(&self, entry: &Entry) -> Result<()> {
        self.call(DROP_TABLE, entry, names(entry).with([(3, Thrift::Bool(false))])).await.map(drop)
    }

    async fn partitions(
        &self,
        entry: &Entry,
        wanted: &Partitions,
    ) -> Result<BTreeMap<Values, bool>> {
        let mut stale = BTreeSet::new();
        let note = |values: Values, found: &Thrift| {
            let descriptor = found.get(partition::STORAGE);
            let location = descriptor.get(storage::LOCATION).text();
            let is_in_place = wanted.get(&values).is_some_and(|it| is_same_location(it, &location));
            let fits = entry.columns.starts_with(&columns_of(descriptor.get(storage::COLUMNS)));
            stale.extend((!(is_in_place && fits)).then_some(values));
        };
        let listed = self.visit(entry, wanted, note).await?;
        Ok(listed.into_iter().map(|values| (values.clone(), stale.contains(&values))).collect())
    }

    async fn add_partitions(&self, entry: &Entry, partitions: &Partitions) -> Result<()> {
        let blank = Thrift::from([(partition::PARAMETERS, Thrift::text_map(&BTreeMap::new()))]);
        for batch in Vec::from_iter(partitions).chunks(PARTITIONS_A_CALL) {
            let batch = batch
                .iter()
                .map(|(values, location)| partition_struct(entry, values, location, &blank));
            // The last two fields say to pass over those that exist, and to return none.
            let request = names(entry).with([
                (3, Thrift::structs(batch)),
                (4, Thrift::Bool(true)),
                (5, Thrift::Bool(false)),
            ]);
            self.call(ADD_PARTITIONS, entry, [(1, request)]).await?;
        }
        Ok(())
    }

    async fn update_partitions(&self, entry: &Entry, partitions: &Partitions) -> Result<()> {
        let mut updated = Vec::new();
        if !partitions.is_empty() {
            let update = |values: Values, found: &Thrift| {
                updated.extend(
                    partitions
                        .get(&values)
                        .map(|place| partition_struct(entry, &values, place, found)),
                )
            };
            self.visit(entry, partitions, update).await?;
        }
        let batches = updated
            .chunks(PARTITIONS_A_CALL)
            .map(|it| names(entry).with([(3, Thrift::structs(it.iter().cloned()))]));
        self.call_each(ALTER_PARTITIONS, entry, batches.collect()).await.map(drop)
    }

    async fn drop_partitions(&self, entry: &Entry, partitions: &BTreeSet<Values>) -> Result<()> {
        let without_files = |values: &Values| {
            names(entry).with([(3, Thrift::texts(values)), (4, Thrift::Bool(false))])
        };
        self.call_each(DROP_PARTITION, entry, partitions.iter().map(without_files).collect())
            .await
            .map(drop)
    }
}

fn no_answer(servers: &[String], method: &str, cause: &thrift::Error) -> Error {
    let text = match cause {
        thrift::Error::Transport(it) => it.message.clone(),
        thrift::Error::Protocol(it) => it.message.clone(),
        thrift::Error::Application(it) => it.message.clone(),
        thrift::Error::User(it) => it.to_string(),
    };
    error!(
        Unavailable,
        "the metastore at {} has not answered {method}: {text}. Check that it runs, and takes plain \
         Thrift without Kerberos or TLS",
        servers.join(", ")
    )
}

fn refused(servers: &[String], method: &str, name: &str, exception: &Thrift) -> Error {
    let text = exception.get(1).text().split_whitespace().collect::<Vec<_>>().join(" ");
    let remedy = match &text {
        text if text.contains("types incompatible") => {
            ". Set hive.metastore.disallow.incompatible.col.type.changes=false on the metastore"
        }
        text if text.contains("FileSystem") => {
            ". Give the metastore a file system for the table's store"
        }
        _ => "",
    };
    error!(
        Unavailable,
        "the metastore at {} has refused {method} for {name}: {text}{remedy}",
        servers.join(", ")
    )
}

/// The first two arguments of most methods.
fn names(entry: &Entry) -> Thrift {
    [(1, entry.database.as_str().into()), (2, entry.name.as_str().into())].into()
}

/// Parses a partition's name, such as `region=eu/path=a%2Fb`.
fn values_of(name: &str) -> Values {
    let values =
        name.split('/').map(|level| level.split_once('=').map_or(level, |(_, value)| value));
    values.map(|value| percent_decode_str(value).decode_utf8_lossy().into()).collect()
}

/// The entry as the metastore takes it, with the other fields of the `stored` table.
fn table_struct(entry: &Entry, stored: &Thrift) -> Thrift {
    stored.with([
        (table::NAME, entry.name.as_str().into()),
        (table::DATABASE, entry.database.as_str().into()),
        (table::STORAGE, storage_struct(entry, &entry.location, stored.get(table::STORAGE))),
        (table::PARTITION_KEYS, columns(&entry.partition_keys, stored.get(table::PARTITION_KEYS))),
        (table::PARAMETERS, Thrift::text_map(&entry.parameters)),
        (table::TYPE, entry.table_type.as_str().into()),
    ])
}

fn partition_struct(entry: &Entry, values: &Values, location: &str, stored: &Thrift) -> Thrift {
    stored.with([
        (partition::VALUES, Thrift::texts(values)),
        (partition::DATABASE, entry.database.as_str().into()),
        (partition::TABLE, entry.name.as_str().into()),
        (partition::STORAGE, storage_struct(entry, location, stored.get(partition::STORAGE))),
    ])
}

fn storage_struct(entry: &Entry, location: &str, stored: &Thrift) -> Thrift {
    let mut parameters = stored.get(storage::SERDE).get(storage::SERDE_PARAMETERS).to_text_map();
    parameters.extend(entry.serde_parameters.clone());
    let serde = stored.get(storage::SERDE).with([
        (storage::SERDE_LIBRARY, entry.serde.as_str().into()),
        (storage::SERDE_PARAMETERS, Thrift::text_map(&parameters)),
    ]);
    stored.with([
        (storage::COLUMNS, columns(&entry.columns, stored.get(storage::COLUMNS))),
        (storage::LOCATION, location.into()),
        (storage::INPUT_FORMAT, entry.input_format.as_str().into()),
        (storage::OUTPUT_FORMAT, entry.output_format.as_str().into()),
        (storage::SERDE, serde),
    ])
}

/// Each column keeps the comment of its `stored` namesake.
fn columns(wanted: &[Column], stored: &Thrift) -> Thrift {
    let stored: BTreeMap<_, _> =
        stored.items().iter().map(|column| (column.get(1).text(), column)).collect();
    Thrift::structs(wanted.iter().map(|Column { name, hive_type }| {
        let column = stored.get(name).map_or(Thrift::EMPTY, |it| Thrift::clone(it));
        column.with([(1, name.as_str().into()), (2, hive_type.as_str().into())])
    }))
}

fn columns_of(list: &Thrift) -> Vec<Column> {
    list.items()
        .iter()
        .map(|it| Column { name: it.get(1).text(), hive_type: it.get(2).text() })
        .collect()
}
