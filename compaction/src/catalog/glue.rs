//! A client of AWS Glue's data catalog.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use serde_json::{Value, json};
use weir_storage::{AwsService, Error, Refusal, Result, error};

use super::client::{Catalog, Column, Entry, Parameters, Partitions, Values, is_same_location};

// These are Glue's limits for one call.
const WRITTEN_PARTITIONS_MAX: usize = 100;
const DELETED_PARTITIONS_MAX: usize = 25;
const LISTED_PARTITIONS_MAX: usize = 1000;

const NOT_FOUND: &str = "EntityNotFoundException";
const EXISTS: &str = "AlreadyExistsException";

/// The fields of a table that an update takes. Glue refuses the others that it returns.
const INPUT_FIELDS: [&str; 9] = [
    "Name",
    "Description",
    "Owner",
    "LastAccessTime",
    "LastAnalyzedTime",
    "Retention",
    "StorageDescriptor",
    "PartitionKeys",
    "Parameters",
];

#[derive(Debug)]
pub(super) struct Glue(AwsService);

impl Glue {
    pub(super) fn from_env() -> Result<Self> {
        AwsService::from_env("glue").map(Self)
    }

    /// Returns the reply, or null if Glue refuses with the `harmless` code. In a batch, that code is
    /// passed over for each partition.
    async fn call(
        &self,
        operation: &str,
        entry: &Entry,
        input: Value,
        harmless: &str,
    ) -> Result<Value> {
        let reply = match self.0.call(&format!("AWSGlue.{operation}"), &input).await? {
            Ok(reply) => reply,
            Err(refusal) if refusal.code == harmless && !operation.starts_with("Batch") => {
                Value::Null
            }
            Err(refusal) => return Err(refused(operation, entry, refusal)),
        };
        let of_partition = |failed: &Value| Refusal {
            code: text(&failed["ErrorDetail"]["ErrorCode"]),
            message: text(&failed["ErrorDetail"]["ErrorMessage"]),
        };
        let failed = items(&reply["Errors"]).map(of_partition).find(|it| it.code != harmless);
        failed.map_or(Ok(reply), |refusal| Err(refused(operation, entry, refusal)))
    }

    /// Sends `partitions` under the `key` of a batch operation, at most `count` at a time.
    async fn call_in_batches(
        &self,
        (operation, key, count): (&str, &str, usize),
        entry: &Entry,
        mut partitions: impl Iterator<Item = Value> + Send,
        harmless: &str,
    ) -> Result<()> {
        loop {
            let batch: Vec<_> = partitions.by_ref().take(count).collect();
            if batch.is_empty() {
                return Ok(());
            }
            let input =
                json!({"DatabaseName": entry.database, "TableName": entry.name, key: batch});
            self.call(operation, entry, input, harmless).await?;
        }
    }

    /// Calls `visit` with each registered partition.
    async fn list(
        &self,
        entry: &Entry,
        mut visit: impl FnMut(Values, &Value) + Send,
    ) -> Result<()> {
        let mut input = json!({"DatabaseName": entry.database, "TableName": entry.name});
        input["MaxResults"] = LISTED_PARTITIONS_MAX.into();
        loop {
            let page = self.call("GetPartitions", entry, input.clone(), "").await?;
            items(&page["Partitions"])
                .for_each(|it| visit(items(&it["Values"]).map(text).collect(), it));
            match page["NextToken"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => input["NextToken"] = token.into(),
                None => return Ok(()),
            }
        }
    }
}

#[async_trait]
impl Catalog for Glue {
    type Whole = Value;

    async fn table(&self, entry: &Entry) -> Result<Option<(Entry, Value)>> {
        let input = json!({"DatabaseName": entry.database, "Name": entry.name});
        let reply = self.call("GetTable", entry, input, NOT_FOUND).await?;
        let Some(table) = reply.get("Table") else { return Ok(None) };
        let storage = &table["StorageDescriptor"];
        let stored = Entry {
            database: entry.database.clone(),
            name: entry.name.clone(),
            table_type: text(&table["TableType"]),
            location: text(&storage["Location"]),
            input_format: text(&storage["InputFormat"]),
            output_format: text(&storage["OutputFormat"]),
            serde: text(&storage["SerdeInfo"]["SerializationLibrary"]),
            serde_parameters: parameters_of(&storage["SerdeInfo"]),
            columns: columns_of(&storage["Columns"]),
            partition_keys: columns_of(&table["PartitionKeys"]),
            parameters: parameters_of(table),
        };
        Ok(Some((stored, table.clone())))
    }

    async fn create_table(&self, entry: &Entry) -> Result<()> {
        // A role that may not create databases is refused even for one that exists.
        if self
            .call("GetDatabase", entry, json!({"Name": entry.database}), NOT_FOUND)
            .await?
            .is_null()
        {
            self.call(
                "CreateDatabase",
                entry,
                json!({"DatabaseInput": {"Name": entry.database}}),
                EXISTS,
            )
            .await?;
        }
        let input =
            json!({"DatabaseName": entry.database, "TableInput": table_input(entry, &Value::Null)});
        self.call("CreateTable", entry, input, EXISTS).await.map(drop)
    }

    async fn update_table(&self, entry: &Entry, (_, whole): (Entry, Value)) -> Result<()> {
        // Without `SkipArchive`, each update stores a version of the table, of which Glue allows only so many.
        let mut input = json!({
            "DatabaseName": entry.database,
            "TableInput": table_input(entry, &whole),
            "SkipArchive": true,
        });
        if let Some(version) = whole.get("VersionId") {
            input["VersionId"] = version.clone();
        }
        self.call("UpdateTable", entry, input, "").await.map(drop)
    }

    async fn drop_table(&self, entry: &Entry) -> Result<()> {
        let input = json!({"DatabaseName": entry.database, "Name": entry.name});
        self.call("DeleteTable", entry, input, NOT_FOUND).await.map(drop)
    }

    async fn partitions(
        &self,
        entry: &Entry,
        wanted: &Partitions,
    ) -> Result<BTreeMap<Values, bool>> {
        let mut listed = BTreeMap::new();
        self.list(entry, |values, partition| {
            let storage = &partition["StorageDescriptor"];
            let is_in_place = wanted
                .get(&values)
                .is_some_and(|it| is_same_location(it, &text(&storage["Location"])));
            // A partition may lack the later columns, which are then null in it.
            let fits = entry.columns.starts_with(&columns_of(&storage["Columns"]));
            listed.insert(values, !(is_in_place && fits));
        })
        .await?;
        Ok(listed)
    }

    async fn add_partitions(&self, entry: &Entry, partitions: &Partitions) -> Result<()> {
        let input = |(values, location): (&Values, &String)| {
            let storage = storage_descriptor(entry, location, &Value::Null);
            json!({"Values": values, "StorageDescriptor": storage})
        };
        let batch = ("BatchCreatePartition", "PartitionInputList", WRITTEN_PARTITIONS_MAX);
        self.call_in_batches(batch, entry, partitions.iter().map(input), EXISTS).await
    }

    async fn update_partitions(&self, entry: &Entry, partitions: &Partitions) -> Result<()> {
        if partitions.is_empty() {
            return Ok(());
        }
        let mut updates = Vec::new();
        self.list(entry, |values, stored| {
            let Some(location) = partitions.get(&values) else { return };
            let input = json!({
                "Values": values,
                "StorageDescriptor": storage_descriptor(entry, location, &stored["StorageDescriptor"]),
                "Parameters": parameters_of(stored),
            });
            updates.push(json!({"PartitionValueList": values, "PartitionInput": input}));
        })
        .await?;
        let batch = ("BatchUpdatePartition", "Entries", WRITTEN_PARTITIONS_MAX);
        self.call_in_batches(batch, entry, updates.into_iter(), "").await
    }

    async fn drop_partitions(&self, entry: &Entry, partitions: &BTreeSet<Values>) -> Result<()> {
        let batch = ("BatchDeletePartition", "PartitionsToDelete", DELETED_PARTITIONS_MAX);
        self.call_in_batches(
            batch,
            entry,
            partitions.iter().map(|values| json!({"Values": values})),
            NOT_FOUND,
        )
        .await
    }
}

fn refused(operation: &str, entry: &Entry, Refusal { code, message }: Refusal) -> Error {
    let remedy = match code.as_str() {
        "AccessDeniedException" => format!("Allow this role glue:{operation}"),
        "UnrecognizedClientException" | "InvalidSignatureException" | "ExpiredTokenException" => {
            "Check the credentials and AWS_REGION".to_owned()
        }
        _ => "Run again".to_owned(),
    };
    error!(
        Unavailable,
        "Glue has refused {operation} for {}: {code}: {message}. {remedy}",
        entry.full_name()
    )
}

/// The entry as Glue takes it, with the other fields of the `stored` table.
fn table_input(entry: &Entry, stored: &Value) -> Value {
    let kept =
        INPUT_FIELDS.into_iter().filter_map(|field| Some((field, stored.get(field)?.clone())));
    let mut table = Value::from_iter(kept);
    table["Name"] = json!(entry.name);
    table["TableType"] = json!(entry.table_type);
    table["Parameters"] = json!(entry.parameters);
    table["PartitionKeys"] = columns(&entry.partition_keys, &stored["PartitionKeys"]);
    table["StorageDescriptor"] =
        storage_descriptor(entry, &entry.location, &stored["StorageDescriptor"]);
    table
}

fn storage_descriptor(entry: &Entry, location: &str, stored: &Value) -> Value {
    let mut storage = if stored.is_object() { stored.clone() } else { json!({}) };
    storage["Columns"] = columns(&entry.columns, &stored["Columns"]);
    storage["Location"] = json!(location);
    storage["InputFormat"] = json!(entry.input_format);
    storage["OutputFormat"] = json!(entry.output_format);
    let name = stored["SerdeInfo"]["Name"].as_str().filter(|name| !name.is_empty());
    let mut parameters = parameters_of(&stored["SerdeInfo"]);
    parameters.extend(entry.serde_parameters.clone());
    storage["SerdeInfo"] = json!({"SerializationLibrary": entry.serde, "Parameters": parameters});
    name.into_iter().for_each(|name| storage["SerdeInfo"]["Name"] = json!(name));
    storage
}

/// Each column keeps the comment and the parameters of its `stored` namesake.
fn columns(wanted: &[Column], stored: &Value) -> Value {
    let stored: BTreeMap<_, _> =
        items(stored).map(|column| (text(&column["Name"]), column)).collect();
    let column = |Column { name, hive_type }: &Column| {
        let mut column = stored.get(name).map_or(json!({"Name": name}), |it| Value::clone(it));
        column["Type"] = json!(hive_type);
        column
    };
    wanted.iter().map(column).collect()
}

fn columns_of(list: &Value) -> Vec<Column> {
    items(list).map(|it| Column { name: text(&it["Name"]), hive_type: text(&it["Type"]) }).collect()
}

fn parameters_of(owner: &Value) -> Parameters {
    serde_json::from_value(owner["Parameters"].clone()).unwrap_or_default()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
