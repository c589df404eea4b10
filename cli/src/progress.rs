//! Signs of life on standard error. A short run prints nothing.

use std::fmt::Arguments;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

/// Keeps one line up to date on a terminal, and writes an occasional line anywhere else.
pub struct Progress {
    line: Option<ProgressBar>,
    due: Instant,
    rounds: u64,
}

impl Progress {
    pub fn new() -> Self {
        Self { line: None, due: Instant::now() + Duration::from_secs(2), rounds: 0 }
    }

    /// For a loop whose rounds are too short to read the clock in each.
    pub fn update_rarely(&mut self, state: Arguments) {
        self.rounds += 1;
        if self.rounds.is_multiple_of(4096) {
            self.update(state);
        }
    }

    pub fn update(&mut self, state: Arguments) {
        let now = Instant::now();
        if now < self.due {
            return;
        }
        // The line is erased when it is dropped.
        let line = self.line.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{wide_msg}").expect("a valid template");
            ProgressBar::new_spinner().with_style(style)
        });
        if line.is_hidden() {
            eprintln!("weir: {state}");
            self.due = now + Duration::from_secs(5);
        } else {
            line.set_message(state.to_string());
            self.due = now + Duration::from_millis(200);
        }
    }
}
