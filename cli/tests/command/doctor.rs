use super::*;

#[test]
fn a_recent_machine_gets_mapped_pages_on_every_device() {
    let text = success(weir(&[("WEIR_SIM_DEVICES", "2")], &["doctor"], ""));
    assert_has(&text, &["13.0", "one for many frees", "Device 1: "]);
    assert_eq!(text.matches("mapped pages of 8.0 MiB").count(), 2);
    assert!(!text[text.find("Driver").unwrap()..].contains("unavailable"), "{text}");
}

#[test]
fn an_old_machine_is_told_what_weir_does_without() {
    let old = [
        ("WEIR_SIM_DRIVER_VERSION", "12000"),
        ("WEIR_SIM_VMM", "0"),
        ("WEIR_SIM_MEMORY_POOLS", "0"),
    ];
    let text = success(weir(&old, &["doctor"], ""));
    assert_has(&text, &["12.0", "one at every free", "slabs, because", "has no driver pools"]);
}

#[test]
fn a_stub_driver_is_named_and_fails_the_command() {
    let output = weir(&[("WEIR_SIM_STUB", "1")], &["doctor"], "");
    assert_eq!(output.status.code(), Some(1));
    assert_has(&String::from_utf8_lossy(&output.stdout), &["stub library"]);
}
