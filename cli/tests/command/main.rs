//! The `weir` command as a user runs it, on the simulated driver.

mod doctor;
mod limits;
mod manual;
mod pytorch;
mod replay;
mod report;
mod samples;

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::{Command, Output, Stdio};

const MIB: u64 = 1 << 20;
const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream\n";
const TABLE_OPS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../benches/traces/table_ops.csv.xz");

fn weir(environment: &[(&str, &str)], arguments: &[&str], input: impl AsRef<[u8]>) -> Output {
    // Cargo leaves the simulator beside the test programs.
    let simulator = std::env::current_exe().unwrap().with_file_name("libweir_sim.so");
    let mut child = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/simulate"))
        .arg(env!("CARGO_BIN_EXE_weir"))
        .args(arguments)
        .env("WEIR_SIM_LIBRARY", simulator)
        .envs(environment.iter().copied())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
    // A command that fails early does not read it all.
    std::thread::spawn(move || stdin.write_all(&input));
    child.wait_with_output().unwrap()
}

fn errors(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// The message of a run that must end with status 1 and no result.
fn failure(output: Output) -> String {
    assert_eq!(output.status.code(), Some(1), "{}", errors(&output));
    assert!(output.stdout.is_empty());
    errors(&output)
}

/// Rows of action, pointer, MiB and stream.
fn log(rows: impl IntoIterator<Item = (&'static str, u64, u64, u64)>) -> String {
    let mut text = HEADER.to_owned();
    for (action, pointer, mib, stream) in rows {
        writeln!(text, "1,00:00:00.0,{action},{pointer:#x},{},{stream:#x}", mib * MIB).unwrap();
    }
    text
}

/// Takes 256 MiB in pieces, frees every other piece, then takes 128 MiB at once on line 26.
fn checkerboard() -> String {
    let fill = (1..=16).map(|pointer| ("allocate", pointer, 16, 0));
    let holes = (1..=16).step_by(2).map(|pointer| ("free", pointer, 16, 0));
    log(fill.chain(holes).chain([("allocate", 99, 128, 0)]))
}

/// The standard output of a run that must succeed.
fn success(output: Output) -> String {
    assert!(output.status.success(), "{}", errors(&output));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_has(text: &str, pieces: &[&str]) {
    for piece in pieces {
        assert!(text.contains(piece), "no {piece:?} in {text}");
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
