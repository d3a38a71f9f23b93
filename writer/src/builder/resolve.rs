//! Checks the sink's options and schema against the stored table.

use weir_storage::{Result, Storage, Term, error, fail};
use weir_table::options::Settings;
use weir_table::{
    Access, Scratch, StoredKeys, TableConfig, TableSchema, check_features, check_nothing_hidden,
    first_incompatible, fixed_columns, stored_schema, table_name, type_name, with_derived_columns,
};
use weir_timeline::{FileSystemView, Properties, Scope, TableVersion, Timeline, check_timeline};

use super::{GivenSchema, SinkBuilder};
use crate::config::{ResolvedTable, WriteConfig};

const KEY_CHECK_BYTES: usize = 8 << 20;

impl ResolvedTable {
    pub(super) fn log_new_columns(&self, storage: &Storage) -> Result<()> {
        if let Some(view) = &self.view
            && let Some(stored) = stored_schema(storage, &self.properties, view)?
            && let Some((_, changes)) = stored.widened(self.config.schema.arrow().fields(), &[])?
        {
            tracing::info!("the schema changes: {}", changes.join(", "));
        }
        Ok(())
    }
}

impl SinkBuilder {
    /// Checks the options and the schema against the table, before the table's current owner is fenced.
    pub(super) async fn resolve(&self, storage: &Storage) -> Result<ResolvedTable> {
        let settings = Settings::new(&self.options)?;
        if settings.partition_ttl.is_some() {
            fail!(
                InvalidOptions,
                [
                    "a sink cannot apply partition.ttl. Leave it out, and from time to time stop the job and run ",
                    Term::DropPartitions
                ]
            );
        }
        let sizes = self.sizes(&settings).tasks;
        self.resources.check(&settings, sizes.count)?;
        let Some(properties) = Properties::load(storage).await? else {
            if TableVersion::has_any_timeline(storage).await?
                && Properties::load(storage).await?.is_none()
            {
                fail!(
                    Corrupt,
                    "{} is missing, although the table has a timeline. Restore it from a backup",
                    storage.absolute(".hoodie/hoodie.properties")
                );
            }
            let name = table_name(&settings, storage.location());
            let given = self.given_schema(&name, storage)?;
            let schema = TableSchema::for_new_table(
                &name,
                &with_derived_columns(&settings, given.arrow())?,
            )?;
            let table = TableConfig::for_new_table(&settings, storage.location(), schema.arrow())?;
            let properties = table.to_properties(&schema);
            return Ok(ResolvedTable {
                config: WriteConfig::new(settings, table, schema, sizes)?,
                properties,
                view: None,
            });
        };
        let mut timeline = Timeline::load(storage, properties.version()).await?;
        let view = FileSystemView::load(storage, &mut timeline, Scope::default()).await?;
        let properties = view.properties(properties)?;
        check_timeline(storage, &timeline, &view).await?;
        check_features(storage, &properties, &view, Access::Write)?;
        if !settings.is_transformed {
            check_nothing_hidden(storage, view.positions())?;
        }
        let name = properties.get("hoodie.table.name").unwrap_or_default();
        let schema = match stored_schema(storage, &properties, &view)? {
            Some(stored) => {
                let fixed = fixed_columns(&properties)?;
                let wider =
                    self.widened(name, storage, &view, stored.clone(), &fixed, &settings)?;
                TableConfig::for_reading(&properties)
                    .check_evolution(stored.arrow().fields(), wider.arrow().fields())?;
                wider
            }
            None => self.given_schema(name, storage)?,
        };
        schema.check_writable()?;
        let scratch = Scratch::new(settings.disk(), KEY_CHECK_BYTES);
        let stored_keys = StoredKeys { storage, view: &view, schema: &schema, scratch };
        let table = stored_keys.config_for_writing(&properties, &settings).await?;
        Ok(ResolvedTable {
            config: WriteConfig::new(settings, table, schema, sizes)?,
            properties,
            view: Some(view),
        })
    }

    fn given_schema(&self, name: &str, storage: &Storage) -> Result<TableSchema> {
        match &self.schema {
            Some(GivenSchema::Arrow(schema)) => TableSchema::for_new_table(name, schema),
            Some(GivenSchema::Avro(json)) => {
                let given = TableSchema::from_avro(json)
                    .map_err(|cause| error!(InvalidOptions, "{cause}").with_source(&cause))?;
                TableSchema::for_new_table(name, given.arrow())
            }
            None => fail!(
                NotFound,
                "there is no table at {}, and no schema to create one with",
                storage.location()
            ),
        }
    }

    /// Evolves the stored schema by the columns of restored checkpoints and of the given schema.
    fn widened(
        &self,
        name: &str,
        storage: &Storage,
        view: &FileSystemView,
        mut schema: TableSchema,
        fixed: &[String],
        settings: &Settings,
    ) -> Result<TableSchema> {
        let commits = self.restored.iter().flat_map(|handle| &handle.commits);
        // A commit from before an alteration must not bring a dropped column back.
        for commit in commits.filter(|commit| Some(commit.instant) > view.last_alteration()) {
            schema = schema.with_prepared(&commit.metadata, fixed)?;
        }
        if self.schema.is_none() {
            return Ok(schema);
        }
        let given = self.given_schema(name, storage)?;
        if settings.evolves {
            let wider = schema.widened(given.arrow().fields(), fixed)?;
            schema = wider.map_or(schema, |(wider, _)| wider);
        }
        // Spark's upsert makes required columns nullable, which changes no value.
        let table = TableSchema::for_new_table(name, schema.arrow())?;
        let misfit = first_incompatible(table.arrow().fields(), given.arrow().fields(), false);
        if let (Some(field), Some(GivenSchema::Avro(_))) = (misfit, &self.schema) {
            let stored = table.arrow().field_with_name(field.name());
            fail!(
                InvalidOptions,
                [
                    format!(
                        "for `{}` the schema has {}, but the table has {}. Leave ",
                        field.name(),
                        type_name(field.data_type()),
                        stored.map_or("no such field".to_owned(), |field| type_name(
                            field.data_type()
                        ))
                    ),
                    Term::Schema,
                    " out, or write to a new table"
                ]
            );
        }
        Ok(schema)
    }
}
