//! Rows on their way between processes.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt32Type;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use weir_storage::{Error, Result, fail};
use weir_table::GROUP;

use super::{Ticket, decode, encode, unreadable};
use crate::gaps::Gaps;
use crate::plan::Plan;
use crate::router::{self, GroupKey, Place, Routed};

/// Validates rows and finds their tasks. A job can have any number.
#[derive(Debug)]
pub struct Router(router::Router);

impl Router {
    /// A router for the ticket's table.
    pub fn new(ticket: &Ticket) -> Result<Self> {
        router::Router::new(ticket.plan()?).map(Self)
    }

    /// Splits a batch by assigner, or by task if there are none. Or it refuses the batch whole as [`Sink::write`](crate::Sink::write) does.
    pub fn route(&mut self, batch: &RecordBatch) -> Result<Vec<Keyed>> {
        let (mut routed, missing) = (self.0.check(batch)?, self.0.missing_columns(batch));
        if let Some(missing) = &missing {
            // Each task gives the set of columns its own number.
            routed.rows = Gaps::default().mark_all(routed.rows, missing)?;
        }
        let routed = self.0.combine(routed)?;
        let shares = match self.0.plan().assigners() {
            0 => self.0.split(&routed)?,
            assigners => routed.by_assigner(assigners)?,
        };
        Ok(Keyed::each(shares, missing))
    }
}

/// Valid rows with their keys, for one assigner or task.
#[derive(Clone, Debug)]
pub struct Keyed {
    task: usize,
    routed: Routed,
    /// The columns that its upserts leave as they are stored, with commas between.
    pub(super) missing: Option<String>,
}

impl Keyed {
    pub(super) fn each(shares: Vec<(usize, Routed)>, missing: Option<String>) -> Vec<Self> {
        shares
            .into_iter()
            .map(|(task, routed)| Self { task, routed, missing: missing.clone() })
            .collect()
    }

    /// The rows, if they are for this part of this job.
    pub(super) fn open(self, plan: &Plan, number: usize, is_assigner: bool) -> Result<Routed> {
        let Self { task, routed, .. } = self;
        let needs_assigner =
            plan.assigners() > 0 && routed.groups.iter().any(|it| it.place == Place::Open);
        if (task, needs_assigner) != (number, is_assigner) {
            let part = |is_assigner| if is_assigner { "assigner" } else { "task" };
            fail!(
                InvalidOptions,
                "rows for {} {task} were brought to {} {number}",
                part(needs_assigner),
                part(is_assigner)
            );
        }
        let is_known = |group: &u32| (*group as usize) < routed.groups.len();
        if routed.rows.schema_ref() != plan.layout.schema()
            || !routed.rows.column(GROUP).as_primitive::<UInt32Type>().values().iter().all(is_known)
        {
            return Err(unreadable());
        }
        Ok(routed)
    }

    /// The number of the assigner or the task that must get these rows.
    pub fn task(&self) -> usize {
        self.task
    }

    /// The form that is sent: a line that names the file groups, then Arrow IPC.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let Routed { rows, groups, combined } = self.routed.with_own_groups()?;
        let mut bytes = encode(&(self.task, &groups, combined, &self.missing));
        bytes.reserve(rows.get_array_memory_size() + 256 * rows.num_columns());
        bytes.push(b'\n');
        let mut writer =
            StreamWriter::try_new(bytes, rows.schema_ref()).map_err(Error::internal)?;
        writer.write(&rows).map_err(Error::internal)?;
        writer.into_inner().map_err(Error::internal)
    }

    /// Reads the form that is sent.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let line = bytes.iter().position(|byte| *byte == b'\n').ok_or_else(unreadable)?;
        let (task, groups, combined, missing): (_, Vec<GroupKey>, _, _) = decode(&bytes[..line])?;
        let rows = StreamReader::try_new(&bytes[line + 1..], None)
            .ok()
            .and_then(|mut batches| batches.next()?.ok());
        Ok(Self {
            task,
            missing,
            routed: Routed { rows: rows.ok_or_else(unreadable)?, groups: groups.into(), combined },
        })
    }
}
