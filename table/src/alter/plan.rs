//! Checks a request against a table, and works out the altered table and which files must change.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Schema;
use weir_storage::{Result, error, fail};
use weir_timeline::{Positions, Properties};

use super::columns::{Column, Columns};
use super::filter::RowFilter;
use super::request::AlterRequest;
use super::selection::Selection;
use crate::config::columns::check_new_columns;
use crate::config::properties::has_plain_generator;
use crate::keys::text::ValueStyle;
use crate::options::BUCKETS_MAX;
use crate::{DerivedColumn, StoredTable, TableConfig, TableSchema};

/// A shorter age is more likely a mistake, as `3m` for three months is.
const PARTITION_AGE_MIN: Duration = Duration::from_secs(3600);

/// The file groups that an alteration replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// None, since the stored files fit the altered table.
    NoGroup,
    /// Those in which a row is removed or gets a new value.
    ChangedGroups,
    /// Those of the partitions that are older than this, and no file takes their place.
    OldPartitions(Duration),
    /// All of them.
    AllGroups,
    /// All of them, and no file takes their place.
    Truncation,
}

/// Which file groups must be read together, because their rows can end up in the same file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shuffle {
    /// None. Rows also keep their keys, partitions and order.
    None,
    /// None, but rows get new keys or partitions.
    WithinGroup,
    /// Those of each partition.
    WithinPartition,
    /// All of them.
    WithinTable,
}

/// An alteration that suits its table. Whether the rows survive it is not known yet.
#[derive(Debug)]
pub struct AlterPlan {
    /// The table as it is, with the configuration for writing.
    pub before: StoredTable,
    /// The table as it will be.
    pub after: StoredTable,
    /// The properties that it will have.
    pub properties: Properties,
    /// Each change, in words.
    pub changes: Vec<String>,
    /// The source positions to store.
    pub positions: Positions,
    /// The file groups that are replaced.
    pub extent: Extent,
    /// How rows move between file groups.
    pub shuffle: Shuffle,
    /// Whether the stored files no longer fit the table's columns or its key.
    pub reshapes: bool,
    /// Whether the names of the stored folders may not fit the partition columns any more.
    pub retires_folders: bool,
    /// Whether two rows can get the same key.
    pub may_merge_rows: bool,
    /// The rows that are removed for their values.
    pub selection: Option<Selection>,
    /// Whether a group is also replaced if only an earlier version of a row is selected.
    pub purges: bool,
    pub(super) columns: Vec<Column>,
    pub(super) filters: Vec<RowFilter>,
    pub(super) builds_keys: bool,
    pub(super) builds_partitions: bool,
    /// Whether the derived columns are computed again.
    pub(super) derives: bool,
    /// Whether each kept delete still names the same row.
    pub(super) keeps_deletes: bool,
}

impl AlterPlan {
    /// Fails if the request does not suit the table, which must have its configuration for writing.
    pub fn new(request: &AlterRequest, before: StoredTable, stored: &Properties) -> Result<Self> {
        let old = &before.config;
        let mut columns = Columns::new(request, old, before.schema.arrow())?;
        let new = altered_config(request, old, &mut columns)?;
        let schema = altered_schema(&before.schema, &new, &columns.all)?;
        let filters = request
            .filters
            .iter()
            .map(|filter| filter.resolve(&Schema::new(before.schema.fields_with_meta())));
        let filters = filters.collect::<Result<Vec<_>>>()?;

        let selection = (!request.conditions.is_empty())
            .then(|| Selection::new(&request.conditions, &before, request.purges))
            .transpose()?;

        let any_of = |names: &[String], test: fn(&Column) -> bool| {
            columns.all.iter().any(|column| names.contains(column.name()) && test(column))
        };
        let is_filled = |column: &Column| column.fill.is_some();
        let old_key: Vec<_> =
            old.key.iter().map(|name| columns.successor(name).map(Column::name)).collect();
        let new_key: Vec<_> = new.key.iter().map(Some).collect();

        let has_names_in_keys = new.is_key_named || new.key.len() > 1;
        let respells_keys = old_key != new_key
            || any_of(&new.key, Column::is_respelt)
            || has_names_in_keys && any_of(&new.key, Column::is_renamed);
        let builds_keys = respells_keys || old.buckets != new.buckets;

        // Times are converted in the table's zone, so only a fill changes a derived column.
        let sources: Vec<_> = new.derived.iter().map(|derived| derived.source.clone()).collect();
        let derives = any_of(&sources, is_filled);
        let merges_partitions = derives || any_of(&new.partition, is_filled);
        let retires_folders = any_of(&new.partition, Column::outgrows_files)
            || new.style.is_hive && any_of(&new.partition, Column::is_renamed);
        let builds_partitions = merges_partitions || retires_folders;
        if !has_plain_generator(stored)
            && (old.key.len() != new.key.len()
                || any_of(&new.partition, |it| it.is_respelt() || it.is_renamed()))
        {
            fail!(
                Unsupported,
                "Hudi's key generator formats this table's folders, so its partition column and the \
                 number of its key fields cannot change. Copy the rows to a new table"
            );
        }
        let has_flinks = |names: &[String], style| {
            style == ValueStyle::Flink && any_of(names, Column::is_retyped)
        };
        if has_flinks(&new.key, old.key_style) || has_flinks(&new.partition, old.style.values) {
            fail!(
                Unsupported,
                "this table's keys or folders are spelt as Hudi's Flink writer does it, so the types of \
                 their columns cannot change. Copy the rows to a new table"
            );
        }
        check_new_columns(new.version, before.schema.arrow().fields(), schema.arrow().fields())?;
        let shuffle = match new.buckets {
            _ if !builds_keys && !builds_partitions => Shuffle::None,
            Some(_) if merges_partitions => Shuffle::WithinTable,
            Some(_) if builds_keys => Shuffle::WithinPartition,
            _ => Shuffle::WithinGroup,
        };
        let may_merge_rows = new.is_keyed()
            && (!old.is_keyed()
                || !old_key.iter().all(|name| new_key.contains(name))
                || any_of(&new.key, is_filled)
                || merges_partitions && !new.is_global);

        // Where rows can merge, a row could also meet the kept delete of its new key.
        let keeps_deletes =
            !may_merge_rows && BTreeSet::from_iter(&old_key) == BTreeSet::from_iter(&new_key);

        // Spark fails on the deletes in old logs once an ordering field is wider.
        let reshapes = !request.dropped.is_empty()
            || old_key != new_key
            || any_of(&new.ordering, Column::is_retyped)
            || columns.all.iter().any(|it| it.is_renamed() || it.outgrows_files());
        let widens_logs = !new.widens_in_place() && columns.all.iter().any(Column::is_retyped);
        let changes_values = columns.all.iter().any(|it| it.is_cleared || it.fill.is_some());
        let extent = if request.removes_all {
            Extent::Truncation
        } else if reshapes || request.rewrites || widens_logs || shuffle != Shuffle::None {
            Extent::AllGroups
        } else if changes_values || !filters.is_empty() || selection.is_some() {
            Extent::ChangedGroups
        } else {
            Extent::NoGroup
        };
        let extent = match request.partition_age {
            None => extent,
            Some(age) if age < PARTITION_AGE_MIN => {
                fail!(
                    InvalidOptions,
                    "partitions cannot expire after less than an hour. Give an age such as 90d"
                )
            }
            Some(age) if extent == Extent::NoGroup => Extent::OldPartitions(age),
            Some(_) => fail!(
                InvalidOptions,
                "old partitions are removed in a step of their own. Make the other changes apart"
            ),
        };

        let Columns { all: columns, mut changes } = columns;
        changes.extend(selection.iter().map(Selection::describe));
        changes.extend(request.partition_age.map(|_| "the old partitions are removed".to_owned()));
        changes.extend(filters.iter().map(RowFilter::describe));
        changes.extend(request.removes_all.then(|| "all rows are removed".to_owned()));
        changes.extend(request.rewrites.then(|| "every file is written anew".to_owned()));
        let mut properties = stored.clone();
        let after = StoredTable { config: new, schema };
        after.record_alteration(&before, &mut properties);
        Ok(Self {
            before,
            after,
            properties,
            changes,
            positions: request.positions.clone(),
            extent,
            shuffle,
            reshapes,
            retires_folders,
            may_merge_rows,
            selection,
            purges: request.purges,
            columns,
            filters,
            builds_keys,
            builds_partitions,
            derives,
            keeps_deletes,
        })
    }

    /// Whether the table's columns or properties change, whatever its rows are.
    pub fn redefines_table(&self) -> bool {
        self.before.config != self.after.config
            || self.before.schema.arrow() != self.after.schema.arrow()
            || self.reshapes
    }
}

fn altered_schema(
    schema: &TableSchema,
    config: &TableConfig,
    columns: &[Column],
) -> Result<TableSchema> {
    let fields = columns.iter().map(|column| (column.old_name(), Arc::new(column.field.clone())));
    let altered = schema.altered(&fields.collect::<Vec<_>>());
    let altered = altered.map_err(|cause| error!(InvalidOptions, [cause.message()]))?;
    config.check_columns(altered.arrow()).map(|()| altered)
}

fn altered_config(
    request: &AlterRequest,
    old: &TableConfig,
    columns: &mut Columns,
) -> Result<TableConfig> {
    let renamed = |names: &[String]| names.iter().map(|name| columns.new_name(name)).collect();
    let derived = |it: &DerivedColumn| DerivedColumn {
        source: columns.new_name(&it.source),
        part: it.part.clone(),
    };
    let mut new = TableConfig {
        key: renamed(&old.key),
        hashed: renamed(&old.hashed),
        ordering: renamed(&old.ordering),
        partition: renamed(&old.partition),
        derived: old.derived.iter().map(derived).collect(),
        ..old.clone()
    };
    if let Some(key) = &request.key {
        let key = resolve(columns, key, "the key")?;
        if key != new.key {
            columns.changes.push(format!("the key becomes {}", key.join(",")));
            // A choice of hashed fields stays as long as the key has them.
            if new.hashed.len() == new.key.len() || !new.hashed.iter().all(|it| key.contains(it)) {
                new.hashed.clone_from(&key);
            }
            if key.len() != new.key.len() {
                new.is_key_named =
                    key.len() == 1 && new.partition.len() > 1 && new.version.parses_keys_alike();
            }
            new.is_global |= !old.is_keyed() && !new.partition.is_empty();
            new.key = key;
        }
    }
    if let Some(ordering) = &request.ordering {
        let ordering = resolve(columns, ordering, "the ordering")?;
        if ordering != new.ordering {
            if old.is_keyed() || !new.is_keyed() {
                fail!(
                    InvalidOptions,
                    "ordering fields can only be set together with an append-only table's first \
                     key. Leave them out, or copy the rows to a new table"
                );
            }
            columns.changes.push(format!("rows are ordered by {}", ordering.join(",")));
            new.ordering = ordering;
        }
    }
    if let Some(buckets) = request.buckets.filter(|count| Some(*count) != old.buckets) {
        check_buckets(buckets, old, &new)?;
        (new.buckets, new.is_global) = (Some(buckets), false);
        columns.changes.push(match old.buckets {
            Some(before) => format!("the number of buckets changes from {before} to {buckets}"),
            None => format!("the table gets the bucket index, with {buckets} bucket(s)"),
        });
    }
    Ok(new)
}

fn check_buckets(buckets: u32, old: &TableConfig, new: &TableConfig) -> Result<()> {
    if !(1..=BUCKETS_MAX).contains(&buckets) {
        fail!(InvalidOptions, "a table cannot have {buckets} buckets. Give 1 to {BUCKETS_MAX}");
    }
    if !new.is_keyed() {
        fail!(InvalidOptions, "an append-only table has no buckets. Give it a key too");
    }
    if old.is_keyed() && new.keys_can_move() {
        fail!(
            InvalidOptions,
            "the table's keys are unique across its partitions, which the bucket index cannot \
             ensure. Keep the state index, or copy the rows to a new table"
        );
    }
    Ok(())
}

/// The new names of the columns that `option` lists.
fn resolve(columns: &Columns, names: &[String], option: &str) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for name in names {
        let name = columns.all[columns.find(name, option)?].name();
        if found.contains(name) {
            fail!(InvalidOptions, "{option} names `{name}` twice. Remove one");
        }
        found.push(name.clone());
    }
    if found.is_empty() {
        fail!(InvalidOptions, "{option} names no column. Give it one");
    }
    Ok(found)
}
