//! The limit on the memory that one engine's scripts hold, on the host and all devices together.

use super::errors::MemoryError;
use crate::diagnostic::Result;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// Freed memory that is kept for reuse, and given up when memory runs short.
pub trait Reclaim: Send + Sync {
    fn reclaim(&self);
}

pub struct Budget {
    limit: usize,
    charged: AtomicUsize,
    /// While this is false, freed memory goes straight back to its device.
    pub allows_caches: AtomicBool,
    caches: Mutex<Vec<Weak<dyn Reclaim>>>,
}

/// Bytes that count against a [`Budget`] until this is dropped.
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Budget> {
        Arc::new(Budget { limit, charged: AtomicUsize::new(0), allows_caches: true.into(), caches: Mutex::default() })
    }

    pub fn add_cache(&self, cache: Weak<dyn Reclaim>) {
        self.caches.lock().push(cache);
    }

    /// Empties every cache. The caller must not hold the lock of one.
    pub fn reclaim(&self) {
        let caches: Vec<_> = self.caches.lock().iter().filter_map(Weak::upgrade).collect();
        caches.iter().for_each(|cache| cache.reclaim());
    }

    fn try_charge(&self, bytes: usize) -> bool {
        let add = |charged: usize| charged.checked_add(bytes).filter(|sum| *sum <= self.limit);
        self.charged.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    /// Takes back the bytes of a reservation that was [kept](Reservation::keep).
    pub fn release(&self, bytes: usize) {
        self.charged.fetch_sub(bytes, Relaxed);
    }

    /// Charges `bytes`, after emptying the caches if only that makes them fit.
    pub fn reserve(self: &Arc<Self>, bytes: usize) -> Result<Reservation> {
        let mut reservation = self.empty_reservation();
        reservation.resize(bytes).map(|()| reservation)
    }

    pub fn empty_reservation(self: &Arc<Self>) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Leaves the bytes charged until they are [released](Budget::release).
    pub fn keep(mut self) {
        self.bytes = 0;
    }

    /// Charges or releases the difference. On a failure it keeps its size.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        let (budget, more) = (&self.budget, bytes.saturating_sub(self.bytes));
        if more == 0 {
            budget.release(self.bytes - bytes);
        } else if !budget.try_charge(more) {
            budget.reclaim();
            if !budget.try_charge(more) {
                let (held, limit) = (budget.charged.load(Relaxed), budget.limit);
                return Err(MemoryError::OverLimit { bytes: more, held, limit }.into());
            }
        }
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.release(self.bytes);
    }
}
