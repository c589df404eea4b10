//! PyTorch's snapshots, in the shapes that its versions and settings give them.

use serde_json::{Value, json};

use super::*;

fn pickle(value: &Value) -> Vec<u8> {
    fn text(text: &str) -> Vec<u8> {
        [b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat()
    }
    fn object(value: &Value) -> Vec<u8> {
        match value {
            Value::Null | Value::Bool(_) => b"N".to_vec(),
            Value::Number(number) => {
                [&b"\x8a\x08"[..], &number.as_i64().unwrap().to_le_bytes()].concat()
            }
            Value::String(string) => text(string),
            Value::Array(items) => {
                [b"](", &*Vec::from_iter(items.iter().flat_map(object)), b"e"].concat()
            }
            Value::Object(pairs) => {
                let pairs = pairs.iter().flat_map(|(key, value)| [text(key), object(value)]);
                [b"}(", &*Vec::from_iter(pairs.flatten()), b"u"].concat()
            }
        }
    }
    [&b"\x80\x02"[..], &object(value), b"."].concat()
}

fn frames(function: &str) -> Value {
    json!([
        {"name": "c10::cuda::CUDACachingAllocator::malloc(int)", "filename": "??", "line": 0},
        {"name": function, "filename": "/job/model.py", "line": 12},
        {"name": "<module>", "filename": "/job/train.py", "line": 3},
    ])
}

/// Blocks are a size and the function that allocated it, or "" for a free one. Numbers are MiB.
fn segment(address: u64, blocks: &[(u64, &str)]) -> Value {
    let block = |&(mib, function): &(u64, &str)| match function {
        "" => json!({"size": mib * MIB, "state": "inactive", "frames": []}),
        _ => {
            json!({"size": mib * MIB, "requested_size": mib * MIB, "state": "active_allocated", "frames": frames(function)})
        }
    };
    json!({
        "device": 0, "address": address * MIB, "stream": 0, "segment_pool_id": [0, 0],
        "total_size": blocks.iter().map(|block| block.0 * MIB).sum::<u64>(),
        "blocks": Vec::from_iter(blocks.iter().map(block)),
    })
}

/// Entries are an action, an address and a size, a second apart.
fn history(entries: &[(&str, u64, u64)]) -> Value {
    let entry = |(second, &(action, address, mib)): (u64, &(&str, u64, u64))| {
        json!({
            "action": action, "addr": address * MIB, "size": mib * MIB, "stream": 0,
            "time_us": (1_700_000_000 + second) * 1_000_000, "frames": frames(&format!("step_{second}")),
        })
    };
    Value::from_iter((0..).zip(entries).map(entry))
}

/// 32 MiB of weights and 16 MiB that is freed are older than the history. The peak is 112 MiB.
fn wrapped() -> Value {
    json!({
        "segments": [segment(1024, &[(32, "weights"), (8, "late"), (24, "")])],
        "device_traces": [history(&[
            ("segment_alloc", 2048, 128),
            ("alloc", 2048, 64),
            ("free_requested", 1056, 16),
            ("free_completed", 1056, 16),
            ("free_requested", 2048, 64),
            ("alloc", 1056, 8),
            ("free_completed", 2048, 64),
            ("a later version's", 0, 0),
            ("segment_free", 2048, 128),
        ])],
        "allocator_settings": {"max_split_size": -1},
    })
}

/// The MiB of peak live, final live and PyTorch's peak reserved, and the smallest limit.
fn figures(snapshot: &Value, options: &[&str]) -> [u64; 4] {
    let arguments = [&["replay", "-", "--json", "--least"], options].concat();
    let result: Value =
        serde_json::from_str(&success(weir(&[], &arguments, pickle(snapshot)))).unwrap();
    ["peak_live_bytes", "final_live_bytes", "pytorch_peak_reserved_bytes", "least_max_size_bytes"]
        .map(|key| result[key].as_u64().unwrap() / MIB)
}

fn page(snapshot: &Value) -> String {
    success(weir(&[], &["report", "-", "-o", "-"], pickle(snapshot)))
}

fn entries(snapshot: &mut Value) -> &mut Vec<Value> {
    snapshot["device_traces"][0].as_array_mut().unwrap()
}

#[test]
fn a_history_that_wrapped_starts_with_the_blocks_and_segments_that_are_older() {
    assert_eq!(figures(&wrapped(), &[]), [112, 40, 192, 112]);
    assert_has(
        &page(&wrapped()),
        &[
            "<span>Peak live</span><b>112.00 MiB</b><span>at 1.000 s</span>",
            "<span>Most that PyTorch reserved</span><b>192.00 MiB</b>",
            "<span>Smallest limit for Weir</span><b>112.00 MiB</b>",
            "48.00 MiB was already live, in 2 blocks",
            "step_1 (model.py:12) · 64.00 MiB",
            "weights (model.py:12) · 32.00 MiB",
            "no stack recorded · 16.00 MiB",
        ],
    );
    let output = weir(&[], &["replay", "-"], gzip(&pickle(&wrapped())));
    assert_has(&success(output), &["PyTorch held 192.00 MiB, 1.714 of the peak"]);
    let limited = weir(&[], &["replay", "-", "--max-size=100MiB"], pickle(&wrapped()));
    assert_has(&failure(limited), &["entry 2: out of memory"]);
}

#[test]
fn expandable_segments_reserve_what_they_map() {
    let snapshot = json!({
        "segments": [segment(0, &[(10, "kept"), (10, "")])],
        "device_traces": [history(&[
            ("segment_map", 20, 40), ("alloc", 10, 50), ("free_completed", 10, 50), ("segment_unmap", 20, 40),
        ])],
    });
    assert_eq!(figures(&snapshot, &[]), [60, 10, 60, 60]);
}

#[test]
fn a_snapshot_with_no_history_shows_its_one_moment_and_says_so() {
    let segments = json!([segment(0, &[(32, "weights"), (32, "")])]);
    for snapshot in [json!({"segments": segments, "device_traces": [[], []]}), segments] {
        assert_eq!(figures(&snapshot, &[]), [32, 32, 64, 32]);
        let html = page(&snapshot);
        assert_has(&html, &["has no history", "weights (model.py:12) · 32.00 MiB"]);
        assert!(!html.contains("Over time"));
    }
    assert_has(&page(&json!({"segments": []})), &["No GPU memory was allocated"]);
}

#[test]
fn the_oldest_shape_has_no_times_and_keeps_a_blocks_origin_apart() {
    let mut snapshot = wrapped();
    entries(&mut snapshot).iter_mut().for_each(|entry| entry["time_us"] = Value::Null);
    snapshot["segments"][0]["blocks"][0] = json!({
        "size": 32 * MIB, "state": "active_allocated",
        "history": [{"real_size": 30 * MIB, "frames": frames("weights")}],
    });
    assert_has(
        &page(&snapshot),
        &["<b>110.00 MiB</b><span>at entry 2<", "weights (model.py:12) · 30.00 MiB"],
    );
}

#[test]
fn a_history_that_skips_actions_or_was_stopped_still_ends_as_the_segments_do() {
    let mut only_requests = wrapped();
    entries(&mut only_requests).retain(|entry| entry["action"] != "free_completed");
    assert_eq!(figures(&only_requests, &[]), [112, 40, 192, 112]);
    let mut no_segments = wrapped();
    entries(&mut no_segments)
        .retain(|entry| !entry["action"].as_str().unwrap().starts_with("segment"));
    assert_has(&page(&no_segments), &["PyTorch reserved more than is shown"]);
    assert!(!page(&wrapped()).contains("more than is shown"));
    let mut stopped = wrapped();
    entries(&mut stopped).truncate(5);
    assert_eq!(figures(&stopped, &[])[..2], [112, 40]);
}

#[test]
fn a_graphs_pool_counts_as_in_use_after_its_capture_has_freed_it() {
    let mut snapshot = json!({
        "segments": [segment(0, &[(64, "")]), segment(64, &[(32, "after")])],
        "device_traces": [history(&[
            // An ordinary block had the address first.
            ("segment_alloc", 0, 20), ("alloc", 0, 20), ("free_completed", 0, 20), ("segment_free", 0, 20),
            ("segment_alloc", 0, 64), ("alloc", 0, 60), ("free_completed", 0, 60),
            ("segment_alloc", 64, 32), ("alloc", 64, 32),
        ])],
    });
    assert_eq!(figures(&snapshot, &[]), [60, 32, 96, 60]);
    snapshot["segments"][0]["segment_pool_id"] = json!([1, 0]);
    assert_eq!(figures(&snapshot, &[]), [60, 32, 96, 96]);
    assert_has(&page(&snapshot), &["MemPools reserved up to 64.00 MiB"]);

    // Only the entries can tell of a pool that is gone by the end.
    snapshot["segments"].as_array_mut().unwrap().remove(0);
    entries(&mut snapshot).push(history(&[("segment_free", 0, 64)])[0].clone());
    [4, 5, 6, 9]
        .into_iter()
        .for_each(|index| entries(&mut snapshot)[index]["pool_id"] = json!([0, 1]));
    assert_eq!(figures(&snapshot, &[]), [60, 32, 96, 96]);
}

#[test]
fn a_failure_shows_its_request_its_stack_and_whether_the_memory_was_there() {
    for (mib, verdict) in
        [(90, "so the memory was there"), (91, "no allocator could have served it")]
    {
        let mut snapshot = wrapped();
        let refused = json!({"action": "oom", "size": mib * MIB, "device_free": 10 * MIB, "frames": frames("<b>")});
        entries(&mut snapshot).insert(2, refused);
        let facts = "with 112.00 MiB live and 192.00 MiB reserved";
        assert_has(&page(&snapshot), &[verdict, facts, "It came from <code>&lt;b&gt; <span"]);
        assert_has(&errors(&weir(&[], &["replay", "-"], pickle(&snapshot))), &[verdict]);
    }
}

#[test]
fn each_device_has_a_part_and_the_fullest_is_replayed_unless_another_is_chosen() {
    let mut snapshot = wrapped();
    let mut other = segment(1024, &[(200, "cache")]);
    other["device"] = 2.into();
    snapshot["segments"].as_array_mut().unwrap().push(other);
    assert_has(&page(&snapshot), &["<h1>Device 0</h1>", "<h1>Device 2</h1>"]);
    assert_eq!(figures(&snapshot, &[])[0], 200);
    assert_eq!(figures(&snapshot, &["--snapshot-device=0"])[0], 112);
    let absent = weir(&[], &["replay", "-", "--snapshot-device=1"], pickle(&snapshot));
    assert_has(&failure(absent), &["only these: 0, 2"]);
}

#[test]
fn a_snapshots_streams_are_kept_and_it_needs_no_gpu_to_be_drawn() {
    let mut snapshot = wrapped();
    entries(&mut snapshot)[1]["stream"] = 0x55d0.into();
    assert_has(&success(weir(&[], &["replay", "-"], pickle(&snapshot))), &["Streams      2"]);
    let output = weir(&[("WEIR_SIM_DEVICES", "0")], &["report", "-", "-o", "-"], pickle(&snapshot));
    assert_has(
        &success(output),
        &["<td>0x55d0</td>", "<b>192.00 MiB</b>", "could not be replayed"],
    );
}

#[test]
fn a_pickle_that_is_no_snapshot_is_refused_with_the_place() {
    let changed = |pointer: &str, value: Value| {
        let mut snapshot = wrapped();
        *snapshot.pointer_mut(pointer).unwrap() = value;
        pickle(&snapshot)
    };
    for (input, cause) in [
        (pickle(&json!({"state_dict": {}})), "not a PyTorch memory snapshot"),
        (
            changed("/device_traces/0/1/size", "big".into()),
            "device 0, entry 2: \"size\" is not a whole number",
        ),
        (changed("/device_traces/0/1/size", (-1).into()), "is -1, which is out of range"),
        (changed("/segments/0/total_size", 1.into()), "segment 1: its blocks run past its end"),
        // A list of segments that holds itself.
        (b"\x80\x04]\x94h\0a.".to_vec(), "segment 1: it is not a dictionary"),
        (b"\x80\x04]}\x94(\x8c\x07addressK\0\x8c\x0atotal_sizeK\0uah\0a.".to_vec(), "twice"),
    ] {
        assert_has(&failure(weir(&[], &["report", "-", "-o", "-"], input)), &[cause]);
    }
}

#[test]
fn a_pickle_that_would_run_code_runs_none() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("made");
    let name = path.to_str().unwrap().as_bytes();
    let input = [b"\x80\x02cos\nmkdir\nX", &(name.len() as u32).to_le_bytes()[..], name, b"\x85R."]
        .concat();
    assert_has(&failure(weir(&[], &["replay", "-"], input)), &["Weir runs nothing"]);
    assert!(!path.exists());
}
