//! Whether SIGPIPE was ignored when this command started. Rust changes that before `main`, and
//! again for each program that it runs.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static INHERITED: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        // SAFETY: ignoring the signal is what Rust's start-up does next.
        INHERITED.store(unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) }, Relaxed);
    }
    on_load
};

pub fn restore_for(command: &mut Command) {
    // SAFETY: `signal` may be called at any point, and is given what it once returned.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGPIPE, INHERITED.load(Relaxed));
            Ok(())
        });
    }
}
