//! The three ways in which batches reach a task's buffer.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::mpsc;
use weir_storage::{Result, error};
use weir_table::options::{BufferType, Settings};

use super::buffer::{Parcel, WriteBuffer};
use super::ring::Ring;

const QUEUE_BATCHES: usize = 64;

#[derive(Debug)]
pub(super) enum HandOff {
    Direct(Arc<WriteBuffer>),
    Queue(mpsc::Sender<Parcel>),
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
                let (parcels, mut queue) = mpsc::channel(QUEUE_BATCHES);
                // Not beside the flushers, which keep their threads for long.
                io.spawn(async move {
                    while let Some(parcel) = queue.recv().await {
                        buffer.accept(parcel);
                    }
                });
                Self::Queue(parcels)
            }
            BufferType::Disruptor => Self::Ring(
                Ring::start(settings.ring_size.get(), settings.wait_strategy, buffer)?.into(),
            ),
        })
    }

    /// Hands a parcel over, or nothing if it is cancelled.
    pub(super) async fn send(&mut self, parcel: Parcel) -> Result<()> {
        let is_sent = match self {
            Self::Direct(buffer) => {
                buffer.accept(parcel);
                true
            }
            Self::Queue(parcels) => parcels.send(parcel).await.is_ok(),
            Self::Ring(ring) => ring.send(parcel).await,
        };
        is_sent
            .then_some(())
            .ok_or_else(|| error!(Unavailable, "a write task has stopped. Open the sink again"))
    }
}
