//! Looks up the stored changes of each key, for a writer that compares new changes with them.

use arrow::array::{Array, AsArray, BinaryArray};
use futures::TryStreamExt;
use weir_storage::Result;

use crate::{KEY, Kind, Layout, Orderings, Run, Version};

/// A sorted run in which keys are looked up in ascending order. It holds one batch at a time.
pub struct KeyHistory {
    run: Run<'static>,
    layout: Layout,
    batch: Option<(BinaryArray, Vec<Kind>, Orderings)>,
    next_row: usize,
    has_ended: bool,
}

impl KeyHistory {
    /// Creates a cursor. Nothing is read before the first lookup.
    pub fn new(run: Run<'static>, layout: &Layout) -> Self {
        Self { run, layout: layout.clone(), batch: None, next_row: 0, has_ended: false }
    }

    /// Calls `visit` with each change of `key`, oldest first. Later calls must not ask for a lower
    /// key.
    pub async fn of(&mut self, key: &[u8], mut visit: impl FnMut(Version<'_>)) -> Result<()> {
        while !self.has_ended {
            if let Some((keys, kinds, orderings)) = &self.batch {
                while self.next_row < keys.len() {
                    match keys.value(self.next_row).cmp(key) {
                        std::cmp::Ordering::Greater => return Ok(()),
                        std::cmp::Ordering::Equal => {
                            visit(orderings.version(self.next_row, kinds[self.next_row]));
                        }
                        std::cmp::Ordering::Less => {}
                    }
                    self.next_row += 1;
                }
            }
            (self.batch, self.next_row) = (None, 0);
            match self.run.try_next().await? {
                Some(batch) => {
                    let keys = batch.column(KEY).as_binary().clone();
                    let orderings = Orderings::of(&batch, &self.layout)?;
                    self.batch = Some((keys, Kind::of(&batch).collect(), orderings));
                }
                None => self.has_ended = true,
            }
        }
        Ok(())
    }
}
