//! The variables `WEIR_DEBUG` and `WEIR_DEBUG_DIR`.

use crate::driver::front;
use crate::error::{Error, Result};
use crate::record::Recording;
use crate::value;
use std::env;
use std::path::{self, PathBuf};

#[derive(Default)]
pub struct Switches {
    pub leaks: bool,
    pub log: bool,
    pub poison: bool,
    pub sanitizer: bool,
    pub snapshot: bool,
    pub stacks: bool,
    /// Under `weir run --report`, whose own pools are recorded by the library that serves from them.
    pub report: bool,
    folder: PathBuf,
}

/// The words of `WEIR_DEBUG`. A switch that is off, such as `0`, has none.
pub fn requested_aids() -> Vec<String> {
    let text = env::var_os("WEIR_DEBUG").unwrap_or_default().to_string_lossy().replace(',', " ");
    if value::switch(&text) == Ok(false) {
        return Vec::new();
    }
    text.split_whitespace().map(str::to_owned).collect()
}

impl Switches {
    pub fn read() -> Result<Self> {
        let mut switches = Self::default();
        for word in requested_aids() {
            *match word.to_lowercase().as_str() {
                "leaks" => &mut switches.leaks,
                "log" => &mut switches.log,
                "poison" => &mut switches.poison,
                "sanitizer" => &mut switches.sanitizer,
                "snapshot" => &mut switches.snapshot,
                "stacks" => &mut switches.stacks,
                _ => {
                    return Err(Error::InvalidArgument(format!(
                        "WEIR_DEBUG has {word:?}, which is not leaks, log, poison, sanitizer, \
                         snapshot or stacks; name the aids that you want, or give only 0 or off \
                         for none"
                    )));
                }
            } = true;
        }
        switches.log |= switches.stacks;
        switches.report = Recording::report_folder().is_some() && !front::is_on_its_behalf();
        if switches.log || switches.snapshot {
            switches.folder = folder()?;
        }
        Ok(switches)
    }

    pub fn any(&self) -> bool {
        self.leaks || self.log || self.poison || self.sanitizer || self.snapshot || self.report
    }

    /// The process's id is in the name, so that the ranks of one job can share the folder.
    pub fn file(&self, resource: &str, extension: &str) -> PathBuf {
        self.folder.join(format!("weir-{}-{resource}.{extension}", std::process::id()))
    }
}

/// Absolute, since the program may change its directory before a snapshot is due.
fn folder() -> Result<PathBuf> {
    let given = env::var_os("WEIR_DEBUG_DIR").filter(|given| !given.is_empty());
    let given = given.unwrap_or(".".into());
    std::fs::create_dir_all(&given).and_then(|()| path::absolute(&given)).map_err(|cause| {
        Error::Io(format!("WEIR_DEBUG_DIR is {given:?}, which cannot be a folder: {cause}"))
    })
}
