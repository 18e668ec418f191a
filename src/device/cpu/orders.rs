//! A kernel whose large launches run in another order than the plain one. An order is compiled once that pays.

use super::launch::Compiled;
use super::pool::Pool;
use crate::codegen::cpu::Target;
use crate::device::{Code, Launch};
use crate::diagnostic::Result;
use crate::ir::{Nest, Order};
use parking_lot::Mutex;
use std::sync::Arc;

/// Launches of this many points times iterations, between them, take about as long as compiling does.
const MUCH_WORK: u64 = 1 << 21;

pub enum State {
    /// The work that has run without it.
    Wanted(u64),
    Compiled(Arc<Compiled>),
}

pub struct Reordered {
    pub plain: Compiled,
    pub nest: Nest,
    pub target: Target,
    pub pool: Arc<Pool>,
    /// There are few orders, since their sizes are powers of two.
    pub others: Mutex<Vec<(Order, State)>>,
}

impl Reordered {
    fn code_for(&self, (order, work): (Order, u64), launch: &Launch) -> Result<Option<Arc<Compiled>>> {
        let mut others = self.others.lock();
        let place = others.iter().position(|(other, _)| *other == order).unwrap_or_else(|| {
            others.push((order, State::Wanted(0)));
            others.len() - 1
        });
        match &mut others[place].1 {
            State::Compiled(code) => return Ok(Some(code.clone())),
            State::Wanted(done) if done.saturating_add(work) < MUCH_WORK => {
                *done += work;
                return Ok(None);
            }
            State::Wanted(_) => drop(others),
        }
        let cancel = launch.observer.cancel;
        let code =
            Arc::new(Compiled::new(&self.nest.reordered(order, cancel)?, &self.target, self.pool.clone(), cancel)?);
        self.others.lock()[place].1 = State::Compiled(code.clone());
        Ok(Some(code))
    }
}

impl Code for Reordered {
    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let order = self.nest.choose(launch.inputs, || self.pool.threads());
        let other = order.map(|order| self.code_for(order, launch)).transpose()?.flatten();
        // SAFETY: each order is the same kernel, and so asks the same of a launch.
        unsafe { other.as_deref().unwrap_or(&self.plain).launch(launch) }
    }

    fn describe(&self) -> Vec<(&'static str, String)> {
        [vec![("large launches", self.nest.summary())], self.plain.describe()].concat()
    }
}
