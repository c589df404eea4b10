//! The command's options.

use crate::interface::RECORDINGS;
use crate::variables;
use std::env::var_os;
use std::ffi::{CStr, CString, OsString};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

pub struct Settings {
    pub max_size: Option<CString>,
    pub pass_above: usize,
    pub summary: bool,
    pub report: bool,
    log: Option<PathBuf>,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
    max_size: var_os(variables::MAX_SIZE).and_then(c_string),
    pass_above: var_os(variables::PASS_ABOVE)
        .and_then(|bytes| bytes.to_str()?.parse().ok())
        .unwrap_or(usize::MAX),
    summary: var_os(variables::SUMMARY).is_some() || are_leaks_wanted(),
    report: var_os(RECORDINGS).is_some(),
    log: var_os(variables::LOG).map(PathBuf::from),
});

/// That aid reports when a pool is released, which these never are.
fn are_leaks_wanted() -> bool {
    var_os("WEIR_DEBUG").is_some_and(|aids| aids.to_string_lossy().to_lowercase().contains("leaks"))
}

fn c_string(text: OsString) -> Option<CString> {
    CString::new(text.into_vec()).ok()
}

impl Settings {
    /// The file that was named, for the first process that asks. Any other has its id in the name.
    pub fn log(&self) -> Option<&'static CStr> {
        static CHOSEN: OnceLock<Option<CString>> = OnceLock::new();
        let choose = || {
            let named = self.log.as_ref()?;
            c_string(if claim(named) { named.clone() } else { with_process_id(named) }.into())
        };
        CHOSEN.get_or_init(choose).as_deref()
    }
}

/// The lock, which lasts as long as the process, covers the moment in which the log starts anew.
fn claim(path: &Path) -> bool {
    let Ok(mut file) = File::options().append(true).open(path) else { return true };
    let Ok(before) = file.metadata() else { return true };
    if !before.is_file() {
        return true;
    }
    // SAFETY: the descriptor is open.
    let is_locked = unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } == 0;
    let is_taken =
        !is_locked && std::io::Error::last_os_error().kind() == std::io::ErrorKind::WouldBlock;
    let is_ours = !is_taken
        && file.metadata().is_ok_and(|now| now.len() == 0)
        && file.write_all(b"\n").is_ok();
    if is_ours {
        std::mem::forget(file);
    }
    is_ours
}

fn with_process_id(path: &Path) -> PathBuf {
    let mut extension = OsString::from(std::process::id().to_string());
    path.extension().into_iter().for_each(|old| extension.extend([".".as_ref(), old]));
    path.with_extension(extension)
}
