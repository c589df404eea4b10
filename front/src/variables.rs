//! The variables in which the `weir` command passes its options on. Both compile this file.

/// As the user wrote it.
pub const MAX_SIZE: &str = "WEIR_RUN_MAX_SIZE";
/// In bytes.
pub const PASS_ABOVE: &str = "WEIR_RUN_PASS_ABOVE";
/// Set or not.
pub const SUMMARY: &str = "WEIR_RUN_SUMMARY";
/// The absolute path of a file that the command has emptied.
pub const LOG: &str = "WEIR_RUN_LOG";
