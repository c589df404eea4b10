//! Numbers as people read them.

use bytesize::ByteSize;

pub fn size(bytes: u64) -> String {
    format!("{:.2}", ByteSize(bytes))
}

/// With commas between the thousands.
pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// Such as `1 block` or `2,048 blocks`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}
