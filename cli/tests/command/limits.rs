//! Input that would take all of the host's memory, read under a cap of 1 GB.

use std::fs;

use super::*;

/// `xz` of the header alone, and where its block's header has the dictionary's size.
const SMALL_XZ: &[u8] = include_bytes!("../samples/header.csv.xz");
const BLOCK_HEADER: std::ops::Range<usize> = 12..20;
const DICTIONARY: usize = 16;

fn report(input: &[u8]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, input).unwrap();
    Command::new("sh")
        .args(["-c", r#"ulimit -v 1000000 && exec "$0" report "$1" -o -"#])
        .args([env!("CARGO_BIN_EXE_weir").as_ref(), file.path()])
        .env("CUDA_VISIBLE_DEVICES", "-1")
        .output()
        .unwrap()
}

/// The code 37 is 1536 MiB, and 40 is 4 GiB.
fn xz_with_dictionary(code: u8) -> Vec<u8> {
    let mut file = SMALL_XZ.to_vec();
    file[DICTIONARY] = code;
    let checksum = crc32fast::hash(&file[BLOCK_HEADER]).to_le_bytes();
    file[BLOCK_HEADER.end..][..4].copy_from_slice(&checksum);
    file
}

fn snapshot(version: &str, pages: &str, blocks: &str) -> Vec<u8> {
    format!(
        r#"{{"format": "weir.snapshot", "version": {version}, "backing": "slabs",
        "statistics": {{"live_bytes": 0, "peak_live_bytes": 0, "held_bytes": 0,
            "peak_held_bytes": 0, "page_size": 0}}, "pages": [{pages}], "blocks": [{blocks}]}}"#
    )
    .into_bytes()
}

fn labelled(number: usize, label: &str) -> String {
    format!(
        r#"{{"address": "{:#x}", "bytes": 1, "state": "live", "label": "{label}"}}"#,
        number << 8
    )
}

#[test]
fn any_dictionary_that_xz_writes_is_read_and_a_larger_one_is_refused() {
    assert_has(&success(report(&xz_with_dictionary(37))), &["The log allocates nothing"]);
    for code in [38, 40] {
        assert_has(&failure(report(&xz_with_dictionary(code))), &["larger than 1536 MiB"]);
    }
}

#[test]
fn a_snapshot_past_a_limit_is_refused_with_the_limit() {
    let deep = format!(r#"1, "new key": {}"#, "[".repeat(65));
    for (input, cause) in [
        (snapshot("1", "", &labelled(0, &"\\\"".repeat(50_000_000))), "longer than 65536 bytes"),
        (snapshot(&format!("[{}0]", "0,".repeat(50_000_000)), "", ""), "expected version 1"),
        (snapshot(&deep, "", ""), "more than 64 deep"),
    ] {
        assert_has(&failure(report(&input)), &[cause]);
    }
    let longest = "x".repeat(64 << 10);
    assert_has(&success(report(&snapshot("1", "", &labelled(0, &longest)))), &[&longest]);
}

#[test]
fn many_small_pages_give_a_map_of_bounded_size() {
    let page = |number: u64| format!(r#"{{"address": "{number:#x}", "bytes": 1}}"#);
    let pages = Vec::from_iter((0..20_000).map(page)).join(",");
    assert!(success(report(&snapshot("1", &pages, ""))).len() < 1 << 20);
}
