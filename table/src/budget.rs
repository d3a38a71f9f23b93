//! Memory accounting: pools, and reservations that return their bytes when they are dropped.

use std::fmt::Debug;

use std::sync::Arc;

use metrics::Gauge;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Memory that a host lends to a sink, under `write.buffer.memory.type=MANAGED`.
///
/// The pool only does the accounting, and the sink itself allocates what it is granted. Every
/// amount is a multiple of `write.memory.segment.page.size`. No method may block.
pub trait MemoryPool: Debug + Send + Sync {
    /// The most that the sink can have reserved at once.
    fn capacity_bytes(&self) -> usize;

    /// Grants all of `bytes`, or nothing. After a refusal the sink flushes, and asks again.
    fn try_reserve(&self, bytes: usize) -> bool;

    /// Takes back bytes that were granted.
    fn release(&self, bytes: usize);
}

/// A pool of a fixed size, which may borrow from a host's pool.
#[derive(Debug)]
pub struct FixedPool {
    capacity: usize,
    reserved: Mutex<usize>,
    lender: Option<Arc<dyn MemoryPool>>,
    own_bytes: usize,
}

impl FixedPool {
    /// A pool that grants up to `capacity_bytes`, and beyond `own_bytes` only what `lender` grants.
    pub fn new(
        capacity_bytes: usize,
        lender: Option<Arc<dyn MemoryPool>>,
        own_bytes: usize,
    ) -> Self {
        Self { capacity: capacity_bytes, reserved: Mutex::new(0), lender, own_bytes }
    }

    /// Returns the lender, and how many of the last `bytes` of `total` are borrowed from it, if any
    /// are.
    fn lent(&self, total: usize, bytes: usize) -> Option<(&dyn MemoryPool, usize)> {
        let lent = bytes.min(total.saturating_sub(self.own_bytes));
        Some((self.lender.as_deref().filter(|_| lent > 0)?, lent))
    }
}

impl MemoryPool for FixedPool {
    fn capacity_bytes(&self) -> usize {
        self.capacity
    }

    fn try_reserve(&self, bytes: usize) -> bool {
        let mut reserved = self.reserved.lock();
        let total = *reserved + bytes;
        let is_granted = total <= self.capacity
            && self.lent(total, bytes).is_none_or(|(lender, lent)| lender.try_reserve(lent));
        if is_granted {
            *reserved = total;
        }
        is_granted
    }

    fn release(&self, bytes: usize) {
        let mut reserved = self.reserved.lock();
        if let Some((lender, lent)) = self.lent(*reserved, bytes) {
            lender.release(lent);
        }
        *reserved -= bytes;
    }
}

/// One task's use of a pool. It counts bytes, and takes them from the pool in whole pages.
#[derive(Debug)]
pub struct Account {
    pool: Arc<dyn MemoryPool>,
    page_bytes: usize,
    used: Mutex<usize>,
    freed: Arc<Notify>,
    shown: Gauge,
}

/// Bytes of an account, returned when this is dropped.
#[derive(Debug)]
#[must_use]
pub struct Reservation {
    account: Arc<Account>,
    bytes: usize,
}

impl Account {
    /// Creates an account. It notifies `freed` whenever bytes are returned, and reports its usage
    /// in the gauge `shown`.
    pub fn new(
        pool: Arc<dyn MemoryPool>,
        page_bytes: usize,
        freed: Arc<Notify>,
        shown: Gauge,
    ) -> Arc<Self> {
        Arc::new(Self { pool, page_bytes, used: Mutex::new(0), freed, shown })
    }

    /// The bytes that reservations hold.
    pub fn used(&self) -> usize {
        *self.used.lock()
    }

    /// Reserves bytes, if the pool has the pages.
    pub fn try_reserve(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        let mut used = self.used.lock();
        let more = self.paged(*used + bytes) - self.paged(*used);
        (more == 0 || self.pool.try_reserve(more)).then(|| {
            *used += bytes;
            self.shown.set(*used as f64);
            Reservation { account: self.clone(), bytes }
        })
    }

    fn paged(&self, bytes: usize) -> usize {
        bytes.next_multiple_of(self.page_bytes)
    }
}

impl Reservation {
    /// How much is reserved.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Joins another reservation of the same account to this one.
    pub fn absorb(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.bytes == 0 {
            return;
        }
        let account = &self.account;
        let mut used = account.used.lock();
        let fewer = account.paged(*used) - account.paged(*used - self.bytes);
        *used -= self.bytes;
        account.shown.set(*used as f64);
        if fewer > 0 {
            account.pool.release(fewer);
        }
        account.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_reservations_share_a_page_and_return_it() {
        let pool = Arc::new(FixedPool::new(200, None, 0));
        let account = Account::new(pool.clone(), 100, Arc::default(), Gauge::noop());
        let held: Vec<_> = std::iter::from_fn(|| account.try_reserve(30)).collect();
        assert_eq!(held.len(), 6);
        drop(held);
        assert!(pool.try_reserve(200));
    }
}
