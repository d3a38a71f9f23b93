//! Writes a sorted run on a thread of its own, while the caller works out the next entries.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use weir_storage::{Error, Result, error};

use super::tree::Tree;

const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_WAITING_MAX: usize = 8;

#[derive(Default)]
struct Chunk {
    bytes: Vec<u8>,
    /// Where each key and its value end in `bytes`.
    ends: Vec<(usize, usize)>,
    is_last: bool,
}

/// A run that is not finished never becomes part of the tree.
pub(super) struct RunWriter {
    chunk: Chunk,
    thread: Option<(SyncSender<Chunk>, JoinHandle<Result<()>>)>,
}

impl RunWriter {
    pub(super) fn start(tree: Arc<Tree>) -> Result<Self> {
        let (sender, chunks) = sync_channel(CHUNKS_WAITING_MAX);
        let thread = (thread::Builder::new().name("weir-index".to_owned()))
            .spawn(move || write(&tree, chunks))
            .map_err(|cause| {
                error!(Unavailable, "cannot start the index's thread: {cause}").with_source(&cause)
            })?;
        Ok(Self { chunk: Chunk::default(), thread: Some((sender, thread)) })
    }

    /// See [`NewRun::put`](super::tree::NewRun::put).
    pub(super) fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let Chunk { bytes, ends, .. } = &mut self.chunk;
        bytes.extend_from_slice(key);
        bytes.extend_from_slice(value);
        ends.push((bytes.len() - value.len(), bytes.len()));
        // The thread only ends early with an error.
        if bytes.len() >= CHUNK_BYTES && !self.send() { self.join() } else { Ok(()) }
    }

    pub(super) fn finish(mut self) -> Result<()> {
        self.chunk.is_last = true;
        self.send();
        self.join()
    }

    fn send(&mut self) -> bool {
        let chunk = std::mem::take(&mut self.chunk);
        self.thread.as_ref().is_some_and(|(sender, _)| sender.send(chunk).is_ok())
    }

    fn join(&mut self) -> Result<()> {
        let (sender, thread) =
            self.thread.take().ok_or_else(|| Error::internal("a run has ended"))?;
        drop(sender);
        thread.join().unwrap_or_else(|_| Err(Error::internal("writing the index panicked")))
    }
}

impl Drop for RunWriter {
    fn drop(&mut self) {
        // The thread must not outlive the folder.
        if self.thread.is_some() {
            // An unfinished run is only dropped after another error, which is the one to report.
            let _ = self.join();
        }
    }
}

fn write(tree: &Tree, chunks: Receiver<Chunk>) -> Result<()> {
    let mut run = tree.run()?;
    for Chunk { bytes, ends, is_last } in chunks {
        let mut start = 0;
        for (key_end, end) in ends {
            run.put(&bytes[start..key_end], &bytes[key_end..end])?;
            start = end;
        }
        if is_last {
            return run.finish();
        }
    }
    Ok(())
}
