//! Colour, text that is safe to show, and the progress of a slow load.

use std::io::{self, IsTerminal, Write};

/// Styles, as the parameters of an escape sequence.
pub const DIM: &str = "2";
pub const BOLD: &str = "1";

const CLEAR_LINE: &str = "\r\x1b[K";
const BAR_WIDTH: usize = 24;
/// So that the line never wraps, which would leave it behind.
const LONGEST_NAME: usize = 32;

fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|name| name == "dumb")
}

pub fn takes_color(stream: impl IsTerminal) -> bool {
    stream.is_terminal() && !is_dumb() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// `text` in a style, if standard output takes one.
pub fn paint(style: &str, text: &str) -> String {
    if takes_color(io::stdout()) { format!("\x1b[{style}m{text}\x1b[0m") } else { text.into() }
}

/// `text` with its control characters escaped, but for those that are `kept`. A terminal would obey them.
pub fn printable(text: &str, kept: &[char]) -> String {
    let mut safe = String::new();
    for c in text.chars() {
        if c.is_control() && !kept.contains(&c) { safe.extend(c.escape_debug()) } else { safe.push(c) }
    }
    safe
}

/// Redraws the progress bar, or with `None` removes it.
pub fn show_progress(path: &str, done: Option<f64>) {
    if !io::stderr().is_terminal() || is_dumb() {
        return;
    }
    let bar = done.map(|done| {
        let name: String = path.rsplit('/').next().unwrap_or(path).chars().take(LONGEST_NAME).collect();
        let filled = "=".repeat((done * BAR_WIDTH as f64) as usize);
        format!("loading {name} [{filled:BAR_WIDTH$}] {:.0}%", done * 100.0)
    });
    // A load is no worse for a bar that cannot be drawn.
    let _ = io::stderr().write_all(format!("{CLEAR_LINE}{}", bar.unwrap_or_default()).as_bytes());
}
