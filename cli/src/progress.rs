//! Signs of life on standard error. A short run prints nothing.

use std::fmt::Arguments;
use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

const ERASE_LINE: &str = "\r\x1b[K";

/// Keeps one line up to date on a terminal, and writes an occasional line anywhere else.
pub struct Progress {
    terminal: bool,
    due: Instant,
    shown: bool,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            terminal: stderr().is_terminal(),
            due: Instant::now() + Duration::from_secs(2),
            shown: false,
        }
    }

    pub fn update(&mut self, state: Arguments) {
        let now = Instant::now();
        if now < self.due {
            return;
        }
        self.shown = true;
        if self.terminal {
            eprint!("{ERASE_LINE}{state}");
            self.due = now + Duration::from_millis(200);
        } else {
            eprintln!("weir: {state}");
            self.due = now + Duration::from_secs(5);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.terminal && self.shown {
            eprint!("{ERASE_LINE}");
        }
    }
}
