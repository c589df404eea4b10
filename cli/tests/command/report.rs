use serde_json::{Value, json};

use super::*;

fn page(input: &str) -> String {
    success(weir(&[], &["report", "-", "-o", "-"], input))
}

/// Three pages of 8 MiB: a live block over one and a half, a pending one, and an empty page.
fn snapshot() -> Value {
    let address = |mib: u64| format!("{:#x}", (1 << 40) + mib * MIB);
    json!({
        "format": "weir.snapshot", "version": 1, "device": 0, "backing": "mapped", "new key": [],
        "statistics": {
            "live_bytes": 12 * MIB, "peak_live_bytes": 14 * MIB, "held_bytes": 24 * MIB,
            "peak_held_bytes": 24 * MIB, "page_size": 8 * MIB, "max_size": 24 * MIB,
        },
        "failure": {"bytes": 9 * MIB, "alignment": 256, "message": "out of memory: <em>"},
        "pages": ([0, 8, 16].map(|mib| json!({"address": address(mib), "bytes": 8 * MIB}))),
        "blocks": [
            {"address": address(0), "bytes": 12 * MIB - 1, "state": "live", "stream": null,
             "label": "<script>alert(\"&\")</script>"},
            {"address": address(12), "bytes": 2 * MIB, "state": "pending", "stream": "0x10"},
        ],
    })
}

#[test]
fn a_log_shows_its_peak_its_blocks_its_pages_and_its_smallest_limit() {
    let html = page(&checkerboard());
    assert_has(
        &html,
        &[
            "<span>Peak live</span><b>256.00 MiB</b><span>on line 17</span>",
            "<span>Smallest limit for Weir</span><b>256.00 MiB</b>",
            "Up to line 25: 128.00 MiB live, 256.00 MiB held",
            // The blocks of lines 2 and 3: one freed on line 18, and one never.
            "<td>line 2</td><td>line 18</td><td>default</td>",
            "<td>line 3</td><td>never</td>",
        ],
    );
    assert_eq!(html.matches("16.00 MiB live of 16.00 MiB").count(), 16);
    let (at_peak, at_end) = html.split_once("Never freed").unwrap();
    assert!(!at_peak.contains("<td>line 26</td>") && at_end.contains("<td>line 26</td>"));
}

#[test]
fn a_log_is_drawn_over_its_times_with_the_request_that_failed() {
    let rows = "1,23:59:59.5,allocate,0xa,4194304,0\n1,00:00:01.5,allocate,0xb,2097152,0\n\
                1,00:00:02.0,free,0xa,4194304,0\n1,00:00:03.5,allocate failure,(nil),8388608,0\n";
    assert_has(
        &page(&format!("{HEADER}{rows}")),
        &[
            "<b>6.00 MiB</b><span>at 2.000 s, line 3</span>",
            "<b>8.00 MiB</b> was refused at 4.000 s, line 5, with 2.00 MiB live",
            ">0.5 s</text>",
            "Up to 3.011 s: 2.00 MiB live",
        ],
    );
    let mangled = format!("{HEADER}{}", rows.replace("00:00:02.0", "00:02.0"));
    assert_has(&page(&mangled), &["<span>on line 3</span>", "Line of the log"]);
}

#[test]
fn a_page_stands_alone_and_stays_small() {
    let html = success(weir(&[], &["report", TABLE_OPS, "-o", "-"], ""));
    for outside in ["<script", "src=", "href=", "url(", "@import", "benches/traces"] {
        assert!(!html.contains(outside), "{outside}");
    }
    assert!(html.len() < 1 << 20);
}

#[test]
fn without_a_gpu_a_log_still_shows_what_was_live() {
    for machine in [("WEIR_SIM_DEVICES", "0"), ("WEIR_SIM_MEMORY", "64MiB")] {
        let output = weir(&[machine], &["report", "-", "-o", "-"], checkerboard());
        assert_has(&errors(&output), &["could not be replayed"]);
        let html = success(output);
        assert_has(&html, &["<b>256.00 MiB</b>", "could not be replayed", "<td>never</td>"]);
        assert!(!html.contains("Smallest limit"));
    }
}

#[test]
fn a_log_with_no_rows_gives_a_page_that_says_so() {
    assert_has(&page(HEADER), &["The log allocates nothing"]);
}

#[test]
fn a_snapshots_limit_is_the_touched_pages_and_the_refused_request() {
    assert_has(
        &page(&snapshot().to_string()),
        &[
            "<span>Limit that would do</span><b>26.00 MiB</b>",
            "0x10000000000: 8.00 MiB live of 8.00 MiB",
            "0x10000800000: 4.00 MiB live of 8.00 MiB, 2.00 MiB waiting",
            "0x10001000000: 0 B live of 8.00 MiB",
        ],
    );
}

#[test]
fn a_users_text_stays_text() {
    let html = page(&snapshot().to_string());
    assert_has(&html, &["&lt;script&gt;alert(&quot;&amp;&quot;)", "out of memory: &lt;em&gt;"]);
    assert!(!html.contains("<script") && !html.contains("<em>"));
}

#[test]
fn blocks_labelled_none_are_not_counted_with_the_unlabelled() {
    let mut two = snapshot();
    two["blocks"][0]["label"] = "none".into();
    two["blocks"][1]["state"] = "live".into();
    let one_block = "</td><td class=\"number\">1</td><td class=\"number\">";
    let rows = [format!("<td>none{one_block}12.00 MiB"), format!("none</i>{one_block}2.00 MiB")];
    assert_has(&page(&two.to_string()), &[&rows[0], &rows[1]]);
}

#[test]
fn a_paused_pool_is_shown_with_its_blocks_and_no_limit_is_advised() {
    let mut paused = snapshot();
    (paused["paused"], paused["pages"]) = (true.into(), json!([]));
    let page = page(&paused.to_string());
    assert_has(&page, &["The pool is paused", "Live blocks"]);
    assert!(!page.contains("that would do"));
}

#[test]
fn a_huge_slab_gives_a_map_of_bounded_size() {
    let mut huge = snapshot();
    huge["backing"] = "slabs".into();
    huge["pages"] = json!([{"address": "0x0", "bytes": u64::MAX - 1}]);
    assert!(page(&huge.to_string()).len() < 1 << 20);
}

#[test]
fn a_bad_snapshot_is_refused_with_the_cause() {
    let changed = |pointer: &str, value: Value| {
        let mut snapshot = snapshot();
        *snapshot.pointer_mut(pointer).unwrap() = value;
        snapshot.to_string()
    };
    for (input, cause) in [
        (changed("/version", 2.into()), "of version 2"),
        (changed("/version", "2.0".into()), "of version \"2.0\"; this weir reads 1"),
        (changed("/version", Value::Null), "has no version"),
        (json!({"format": "weir.snapshot", "version": 2, "pages": 7}).to_string(), "of version 2"),
        (changed("/backing", "other".into()), "expected `mapped` or `slabs`"),
        (changed("/format", "other".into()), "not a weir.snapshot"),
        (changed("/pages/1/address", "0x10000000100".into()), "overlaps"),
        (changed("/blocks/1/bytes", u64::MAX.into()), "past the last address"),
        (changed("/blocks/0/address", "here".into()), "not hexadecimal"),
        (snapshot().to_string()[..200].to_owned(), "line 1 column 200"),
    ] {
        assert_has(&failure(weir(&[], &["report", "-", "-o", "-"], &input)), &[cause]);
    }
}

#[test]
fn a_failed_report_overwrites_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("job.csv");
    let path = file.to_str().unwrap();
    std::fs::write(&file, checkerboard()).unwrap();
    assert_has(&failure(weir(&[], &["report", path, "-o", path], "")), &["its own input"]);
    failure(weir(&[], &["report", "-", "-o", path], "not a log"));
    assert_eq!(std::fs::read_to_string(&file).unwrap(), checkerboard());
}
