//! What a base file's footer says about its columns.

use arrow::array::{Array, ArrayRef};
use arrow::compute::{SortOptions, cast, sort_limit};
use arrow::datatypes::{Field, FieldRef, Fields, Schema};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use weir_storage::{Result, Storage};
use weir_timeline::LiveFile;

use crate::parquet_file::metadata::Footer;
use crate::region::Region;

/// A base file's size, columns and statistics.
#[derive(Debug)]
pub struct FileStats {
    /// Its size in storage.
    pub bytes: u64,
    /// Its rows.
    pub rows: u64,
    /// Its columns, with the types that it stores.
    pub fields: Fields,
    /// The statistics of each column that was asked for.
    pub columns: Vec<ColumnStats>,
}

/// What is known about one column of a file.
#[derive(Debug, Default)]
pub struct ColumnStats {
    /// The number of its nulls.
    pub nulls: Option<u64>,
    /// A value that is at most its least, and one that is at least its greatest.
    pub bounds: Option<[ArrayRef; 2]>,
}

impl FileStats {
    /// Reads the footer. The bounds of the top-level `columns` get the types that those have.
    pub async fn read(storage: &Storage, file: &LiveFile, columns: &[FieldRef]) -> Result<Self> {
        let region = Region::of_file(storage, file).await?;
        let (bytes, footer) = (region.length(), Footer::read(region).await?);
        let (rows, schema) = (footer.row_count(), footer.arrow_schema()?);
        let stats = |column: &FieldRef| match schema.fields.find(column.name()) {
            Some(_) => ColumnStats::of(&footer, &schema, column).unwrap_or_default(),
            None => ColumnStats { nulls: Some(rows), bounds: None },
        };
        let columns = columns.iter().map(stats).collect();
        Ok(Self { bytes, rows, columns, fields: schema.fields })
    }
}

impl ColumnStats {
    fn of(footer: &Footer, schema: &Schema, column: &Field) -> Option<Self> {
        let converter =
            StatisticsConverter::try_new(column.name(), schema, footer.parquet_schema());
        let converter = converter.ok()?.with_missing_null_counts_as_zero(false);
        let (leaf, groups) = (converter.parquet_column_index()?, footer.metadata.row_groups());
        let nulls = converter.row_group_null_counts(groups).ok()?;
        let with_values = groups.iter().zip(&nulls);
        let with_values =
            with_values.filter(|(group, nulls)| *nulls != Some(group.num_rows() as u64));
        let with_values: Vec<_> = with_values.map(|(group, _)| group).collect();
        let bounds = || {
            // Old writers compared bytes as signed numbers.
            let mut statistics = with_values.iter().map(|group| group.column(leaf).statistics());
            if statistics.any(|it| it.is_none_or(|it| it.is_min_max_deprecated())) {
                return None;
            }
            let extreme = |values: ArrayRef, descending| {
                let values =
                    cast(&values, column.data_type()).ok().filter(|it| it.null_count() == 0)?;
                let order = SortOptions { descending, nulls_first: true };
                sort_limit(&values, Some(order), Some(1)).ok().filter(|it| !it.is_empty())
            };
            let least =
                extreme(converter.row_group_mins(with_values.iter().copied()).ok()?, false)?;
            Some([
                least,
                extreme(converter.row_group_maxes(with_values.iter().copied()).ok()?, true)?,
            ])
        };
        Some(Self { nulls: nulls.iter().sum(), bounds: bounds() })
    }
}
