//! A disruptor ring between the router and a task's buffer.
//!
//! The `disruptor` crate spins on a full ring and cannot block on an empty one. So the producer
//! first takes a permit, and the consumer polls from a thread that does its own waiting.

use std::fmt;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use disruptor::{BusySpin, Polling, Producer, SingleConsumerBarrier, SingleProducer};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use weir_storage::{Result, error};
use weir_table::options::WaitStrategy;

use super::buffer::{BufferedBatch, WriteBuffer};

const NAP: Duration = Duration::from_millis(1);

/// The mutex lets the consumer take a batch out, although it sees the slot by shared reference.
type Slot = Mutex<Option<Box<BufferedBatch>>>;

pub(super) struct Ring {
    producer: Mutex<SingleProducer<Slot, SingleConsumerBarrier>>,
    free_slots: Arc<Semaphore>,
    // This is dropped after the producer, so that the consumer wakes up to a ring that has shut
    // down.
    consumer: WakeOnDrop,
}

struct WakeOnDrop(Thread);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.unpark();
    }
}

impl Ring {
    pub(super) fn start(
        slots: usize,
        strategy: WaitStrategy,
        buffer: Arc<WriteBuffer>,
    ) -> Result<Self> {
        let (mut poller, builder) =
            disruptor::build_single_producer(slots, Slot::default, BusySpin).new_event_poller();
        let (producer, free_slots) = (Mutex::new(builder.build()), Arc::new(Semaphore::new(slots)));
        let freed = free_slots.clone();
        let consume = move || {
            loop {
                let mut taken = 0;
                match poller.poll() {
                    Ok(mut filled) => {
                        for slot in &mut filled {
                            let batch = slot.lock().take();
                            batch.into_iter().for_each(|batch| buffer.accept(*batch));
                            taken += 1;
                        }
                    }
                    Err(Polling::NoEvents) => wait(strategy),
                    Err(Polling::Shutdown) => return,
                }
                // The ring frees the slots only when the polled batch is dropped, so the permits
                // are returned here.
                freed.add_permits(taken);
            }
        };
        let consumer = thread::Builder::new().name("weir-ring".to_owned()).spawn(consume);
        let consumer = consumer.map_err(|cause| {
            error!(Unavailable, "cannot start a ring's thread: {cause}").with_source(&cause)
        })?;
        Ok(Self { producer, free_slots, consumer: WakeOnDrop(consumer.thread().clone()) })
    }

    /// Waits for a free slot, and says whether the batch was put into it.
    pub(super) async fn send(&mut self, batch: BufferedBatch) -> bool {
        let Ok(permit) = self.free_slots.acquire().await else { return false };
        permit.forget();
        let producer = self.producer.get_mut();
        let is_published =
            producer.try_publish(|slot| *slot = Mutex::new(Some(Box::new(batch)))).is_ok();
        self.consumer.0.unpark();
        is_published
    }
}

fn wait(strategy: WaitStrategy) {
    match strategy {
        WaitStrategy::Blocking => thread::park(),
        WaitStrategy::Sleeping => thread::sleep(NAP),
        WaitStrategy::Yielding => thread::yield_now(),
        WaitStrategy::BusySpin => std::hint::spin_loop(),
    }
}

impl fmt::Debug for Ring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ring").field("free_slots", &self.free_slots.available_permits()).finish()
    }
}
