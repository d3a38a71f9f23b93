//! The three ways in which batches reach a task's buffer.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::mpsc;
use weir_storage::{Result, error};
use weir_table::options::{BufferType, Settings};

use super::buffer::{BufferedBatch, WriteBuffer};
use super::ring::Ring;

const QUEUE_BATCHES: usize = 64;

#[derive(Debug)]
pub(super) enum HandOff {
    Direct(Arc<WriteBuffer>),
    Queue(mpsc::Sender<BufferedBatch>),
    Ring(Box<Ring>),
}

impl HandOff {
    pub(super) fn start(
        settings: &Settings,
        buffer: Arc<WriteBuffer>,
        io: &Handle,
    ) -> Result<Self> {
        Ok(match settings.buffer_type {
            BufferType::None => Self::Direct(buffer),
            BufferType::BoundedInMemory => {
                let (batches, mut queue) = mpsc::channel(QUEUE_BATCHES);
                // This runs on the I/O runtime, because the flushers block their threads for long.
                io.spawn(async move {
                    while let Some(batch) = queue.recv().await {
                        buffer.accept(batch);
                    }
                });
                Self::Queue(batches)
            }
            BufferType::Disruptor => Self::Ring(
                Ring::start(settings.ring_size.get(), settings.wait_strategy, buffer)?.into(),
            ),
        })
    }

    /// Sends a batch to the buffer. If the call is cancelled, nothing is sent.
    pub(super) async fn send(&mut self, batch: BufferedBatch) -> Result<()> {
        let is_sent = match self {
            Self::Direct(buffer) => {
                buffer.accept(batch);
                true
            }
            Self::Queue(batches) => batches.send(batch).await.is_ok(),
            Self::Ring(ring) => ring.send(batch).await,
        };
        is_sent
            .then_some(())
            .ok_or_else(|| error!(Unavailable, "a write task has stopped. Open the sink again"))
    }
}
