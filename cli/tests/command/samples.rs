//! Files in formats that users already have. They must go on opening, so never edit one.

use std::mem::discriminant;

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

#[test]
fn the_sample_snapshot_of_slabs_shows_every_state_and_its_labels() {
    let html = success(weir(&[], &["report", &sample("snapshot-1-slabs.json"), "-o", "-"], ""));
    let cell = "976.75 KiB live of 2.00 MiB, 256.00 KiB graph, 128.00 KiB waiting";
    assert_has(&html, &["on slabs", cell, "<td>default</td><td>&lt;b&gt; &amp; &quot;größe&quot;"]);
}

#[test]
fn a_replays_json_keeps_the_keys_and_types_of_the_sample() {
    type Object = serde_json::Map<String, serde_json::Value>;
    let frozen = std::fs::read_to_string(sample("replay-0.1.json")).unwrap();
    let arguments = ["replay", &sample("weir-0.1.csv"), "--json", "--least", "--max-size=64MiB"];
    let now: Object = serde_json::from_str(&success(weir(&[], &arguments, ""))).unwrap();
    for (key, value) in serde_json::from_str::<Object>(&frozen).unwrap() {
        assert_eq!(now.get(&key).map(discriminant), Some(discriminant(&value)), "{key}");
    }
}

#[test]
fn replaying_a_snapshot_names_the_command_that_reads_it() {
    assert_has(&failure(weir(&[], &["replay", &sample("snapshot-1.json")], "")), &["weir report"]);
}

/// PyTorch wrote these on the simulated driver, and only their frames' folders were changed. The job
/// has two devices, three streams, a graph, a failure, and blocks older than the history.
#[test]
fn pytorchs_own_snapshots_give_the_figures_of_its_memory_stats() {
    // The peak of `requested_bytes` and its last value, and the peak of `reserved_bytes`.
    for (name, peak, last, reserved) in [
        ("pytorch-2.11.pickle.xz", 1_490_057_477, 873_494_789, 1_577_058_304),
        ("pytorch-2.11-expandable-wrapped.pickle.gz", 1_490_057_477, 873_494_789, 1_600_126_976),
        ("pytorch-2.16.pickle.xz", 1_421_900_021, 805_337_333, 1_522_532_352_u64),
    ] {
        let text = success(weir(&[], &["replay", &sample(name), "--json"], ""));
        let result: serde_json::Value = serde_json::from_str(&text).unwrap();
        for (key, exact) in [("peak_live_bytes", peak), ("final_live_bytes", last)] {
            // A few blocks are rounded up to 256 bytes.
            assert!((exact..exact + 1024).contains(&result[key].as_u64().unwrap()), "{name} {key}");
        }
        assert_eq!(result["pytorch_peak_reserved_bytes"], reserved, "{name}");

        let html = success(weir(&[], &["report", &sample(name), "-o", "-"], ""));
        let failure = ["<b>1.76 GiB</b> was refused", "It came from <code>block <span"];
        assert_has(&html, &[failure[0], failure[1], "private pools", "<h1>Device 1</h1>"]);
    }
}
