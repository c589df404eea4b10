//! Tests that need a process of their own, or a second one.

use crate::driver;
use std::io::Write;
use std::process::Command;

const ROLE: &str = "WEIR_TEST_ROLE";

fn test_name() -> String {
    std::thread::current().name().expect("the test's own thread").to_owned()
}

/// Reports that the running test cannot run here. The harness has no such outcome, so this writes
/// past its capture of output.
pub fn skip(reason: &str) {
    _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", test_name());
}

/// The role that [`rerun`] gave this process.
pub fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

/// A command that runs only the present test again, in a process with the given [`role`].
pub fn rerun(role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([&test_name(), "--exact", "--include-ignored", "--nocapture"]).env(ROLE, role);
    command
}

/// Runs `body` in a fresh process with more environment variables. The driver is loaded there but
/// not initialised. Use it once in a test.
pub fn isolated(environment: &[(&str, &str)], body: impl FnOnce()) {
    if role().is_some() {
        driver::load();
        return body();
    }
    let output = rerun("isolated").envs(environment.iter().copied()).output().unwrap();
    let [out, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(
        output.status.success() && out.contains("running 1 test"),
        "{}\n{out}{errors}",
        output.status
    );
    for line in errors.lines().filter(|line| line.starts_with("SKIPPED")) {
        _ = writeln!(std::io::stderr(), "{line}");
    }
}

/// Like [`isolated`], for a test that sets `WEIR_SIM_*` variables or uses the simulator's controls.
pub fn isolated_simulator(environment: &[(&str, &str)], body: impl FnOnce()) {
    if driver::is_real() {
        return skip("it needs the simulated driver");
    }
    isolated(environment, body);
}
