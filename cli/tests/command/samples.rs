//! Files in formats that users already have. They must go on opening, so never edit one.

use super::*;

fn sample(name: &str) -> String {
    format!("{}/tests/samples/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn every_sample_log_gives_the_same_figures() {
    for name in ["weir-0.1.csv", "rmm-old-nulls.csv", "rmm-new-nulls.csv", "spreadsheet.csv"] {
        let text = success(weir(&[], &["replay", &sample(name), "--json"], ""));
        let result: serde_json::Value = serde_json::from_str(&text).unwrap();
        let figures = ["peak_live_bytes", "events", "streams", "failed_allocations"];
        assert_eq!(figures.map(|key| result[key].as_u64().unwrap()), [40 * MIB + 1024, 5, 2, 1]);
    }
}

#[test]
fn the_sample_snapshot_opens_with_no_gpu() {
    let arguments = ["report", &sample("snapshot-1.json"), "-o", "-"];
    let html = success(weir(&[("WEIR_SIM_DEVICES", "0")], &arguments, ""));
    assert_has(&html, &["out of memory", "<span>Live</span><b>40.00 MiB</b>"]);
}
