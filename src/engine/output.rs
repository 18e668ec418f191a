//! Hands what scripts print to the application.

use super::callbacks::{self, Role};
use super::errors::ApplicationError;
use crate::diagnostic::{Cancellation, Result};
use crate::runtime::Printer;
use parking_lot::Mutex;
use std::io;

/// What `write` has printed is handed over as a line once it is this long.
const LONGEST_LINE: usize = 1 << 20;

pub fn listener(print: impl Fn(&str) -> io::Result<()> + Send + Sync + 'static) -> Printer {
    Box::new(move |line| {
        callbacks::run(Role::Listener, || {
            print(line).map_err(|error| match error.kind() {
                io::ErrorKind::BrokenPipe => Cancellation::Interrupted.into(),
                _ => ApplicationError::CannotPrint { cause: error }.into(),
            })
        })
    })
}

/// Makes whole lines of what `write` and `print` give.
pub struct Lines {
    print: Printer,
    unended: Mutex<String>,
}

impl Lines {
    pub fn new(print: Printer) -> Lines {
        Lines { print, unended: Mutex::default() }
    }

    pub fn print(&self, line: &str) -> Result<()> {
        let start = std::mem::take(&mut *self.unended.lock());
        if start.is_empty() { (self.print)(line) } else { (self.print)(&(start + line)) }
    }

    /// `None` ends the line that has been started, if one has.
    pub fn write(&self, text: Option<&str>) -> Result<()> {
        let mut lines = text.unwrap_or("").split('\n');
        let last = lines.next_back();
        lines.try_for_each(|line| self.print(line))?;
        let mut unended = self.unended.lock();
        unended.extend(last);
        let is_due = unended.len() > if text.is_some() { LONGEST_LINE } else { 0 };
        drop(unended);
        if is_due { self.print("") } else { Ok(()) }
    }
}
