use serde_json::Value;

use super::*;

fn run_with(environment: &[(&str, &str)], arguments: &[&str], input: &str) -> Output {
    weir(environment, &[&["replay"], arguments].concat(), input)
}

fn run(arguments: &[&str], input: &str) -> Output {
    run_with(&[], arguments, input)
}

fn json(arguments: &[&str], input: &str) -> Value {
    let output = run(&[arguments, &["--json"]].concat(), input);
    assert!(output.status.success(), "{}", errors(&output));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn a_compressed_trace_gives_its_peak_and_leaves_no_leak() {
    let output = run(&[TABLE_OPS, "--json", "--passes", "2"], "");
    assert!(!errors(&output).contains("leak"), "{}", errors(&output));
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(result["events"], 8698);
    assert_eq!(result["peak_live_bytes"], 12_161_488_640_u64);
    assert!(result["peak_held_bytes"].as_u64().unwrap() >= 12_161_488_640);
    assert!(result["ns_per_event"].as_f64().unwrap() > 0.0);
}

#[test]
fn gzip_of_several_members_reads_as_the_plain_log_and_a_damaged_one_is_refused() {
    let text = checkerboard();
    let (start, rest) = text.as_bytes().split_at(100);
    let mut file = [gzip(start), gzip(rest)].concat();
    assert_has(&success(weir(&[], &["replay", "-"], &file)), &["(17 allocate, 8 free)"]);
    assert_has(&failure(weir(&[], &["replay", "-"], &file[..file.len() - 20])), &["cannot read"]);
    *file.iter_mut().nth_back(5).unwrap() ^= 1;
    assert_has(&failure(weir(&[], &["replay", "-"], &file)), &["checksum"]);
}

#[test]
fn the_summary_states_the_peak_and_the_device() {
    let text = String::from_utf8(run(&["-"], &checkerboard()).stdout).unwrap();
    assert!(text.contains("Peak live    256.00 MiB\n"), "{text}");
    assert!(text.contains("simulated"), "{text}");
}

#[test]
fn a_fragmented_log_fits_its_peak_by_moving_pages() {
    let limited = json(&["-", "--max-size", "256MiB"], &checkerboard());
    assert_eq!(limited["peak_held_bytes"], 256 * MIB);
    assert!(limited["remapped_bytes"].as_u64().unwrap() > 0);
    assert!(json(&["-"], &checkerboard())["peak_held_bytes"].as_u64().unwrap() > 256 * MIB);
    assert_eq!(json(&["-", "--compact"], &checkerboard())["peak_held_bytes"], 256 * MIB);
}

#[test]
fn the_logs_streams_are_different_streams_to_the_pool() {
    let streams_made = |second: u64| {
        let rows = [("allocate", 1, 64, 0xa0), ("free", 1, 64, 0xa0), ("allocate", 1, 64, second)];
        let environment = [("WEIR_SIM_TRACE", "1")];
        let output = run_with(&environment, &["-", "--max-size", "64MiB"], &log(rows));
        assert!(output.status.success(), "{}", errors(&output));
        errors(&output).matches("cuStreamCreate").count()
    };
    assert_eq!(streams_made(0xb0), streams_made(0xa0) + 1);
}

#[test]
fn blocks_handed_between_many_streams_fit_the_peak() {
    let rows = (0..200).flat_map(|step| {
        [("allocate", 1, 32, 0x100 + step % 7), ("free", 1, 32, 0x100 + (step + 3) % 7)]
    });
    let result = json(&["-", "--max-size", "32MiB"], &log(rows));
    assert_eq!(result["streams"], 7);
    assert_eq!(result["peak_held_bytes"], 32 * MIB);
}

#[test]
fn the_least_limit_is_enough_and_one_step_less_is_not() {
    let least = json(&[TABLE_OPS, "--least"], "")["least_max_size_bytes"].as_u64().unwrap();
    let under = |limit: u64| run(&[TABLE_OPS, "--max-size", &limit.to_string()], "").status;
    assert!(under(least).success());
    assert_eq!(under(least - 2 * MIB).code(), Some(1));
    assert_eq!(json(&["-", "--least"], &checkerboard())["least_max_size_bytes"], 256 * MIB);
}

#[test]
fn running_out_of_memory_names_the_line() {
    let message = failure(run(&["-", "--max-size", "100MiB"], &checkerboard()));
    assert!(message.contains("standard input: line 8: out of memory"), "{message}");
    let small_card = [("WEIR_SIM_MEMORY", "128MiB")];
    assert!(failure(run_with(&small_card, &["-"], &checkerboard())).contains("out of memory"));
}

#[test]
fn values_are_read_as_the_librarys_options_are() {
    let settings = |arguments: &[&str]| -> serde_json::Value {
        let environment = [("WEIR_SIM_MEMORY", "1GiB"), ("WEIR_DEBUG", "off")];
        let output = run_with(&environment, &[&["-", "--json"], arguments].concat(), HEADER);
        assert_eq!(errors(&output), "");
        serde_json::from_str(&success(output)).unwrap()
    };
    for size in ["256Mi", "268_435_456", "2.68435456e8", "25%", "0.25"] {
        assert_eq!(settings(&["--max-size", size])["max_size_bytes"], 256 * MIB, "{size}");
    }
    let idle = settings(&["--max-size=none", "--headroom=12.5%", "--idle-timeout=250ms"]);
    assert!(idle["max_size_bytes"].is_null());
    assert!(idle["headroom_bytes"] == 128 * MIB && idle["idle_timeout_seconds"] == 0.25);
    assert_eq!(run(&["-", "--headroom=none"], HEADER).status.code(), Some(2));
}

#[test]
fn a_headroom_makes_the_pool_move_pages_before_it_grows() {
    let modest = json(&["-", "--headroom", "100%"], &checkerboard());
    assert_eq!(modest["peak_held_bytes"], 256 * MIB);
}

#[test]
fn bad_input_names_the_file_the_line_or_the_option() {
    let message = failure(run(&["-"], &(checkerboard() + "1,t,free,0x2,many,0\n")));
    assert!(message.contains("line 27: Size \"many\""), "{message}");
    assert!(failure(run(&["/no/such.csv"], "")).contains("/no/such.csv: No such file"));
    for size in ["0", "-1", "lots", "8 parsecs", "20G", "512 m", "1e30", "99999999999999999999"] {
        let output = run(&["-", &format!("--max-size={size}")], HEADER);
        assert_eq!(output.status.code(), Some(2), "{size}");
        assert!(errors(&output).contains("--max-size"));
    }
}

#[test]
fn skipped_rows_are_noted_on_standard_error() {
    let text = log([("free", 1, 1, 0), ("allocate failure", 0, 9, 0)]) + "1,00:00:00.0,alloc";
    let output = run(&["-", "--json", "--least"], &text);
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&result["events"], &result["cut_off_line"]), (&0.into(), &4.into()));
    for note in ["failed in the logged run: 1", "the first on line 2", "line 4, which is cut off"] {
        assert!(errors(&output).contains(note), "{}", errors(&output));
    }
}

#[test]
fn a_machine_with_no_gpu_is_told_so() {
    let message = failure(run_with(&[("WEIR_SIM_DEVICES", "0")], &["-"], HEADER));
    assert!(message.contains("no usable CUDA driver"), "{message}");
}
