//! The soak notices each kind of defect that it looks for.

use std::process::Command;

#[track_caller]
fn assert_noticed(defect: &str, patience: &str, verdicts: &[&str]) {
    let mut soak = Command::new(env!("CARGO_BIN_EXE_uct-soak"));
    soak.args(["--seed=1", "--kills=90", "--transport=posix", "--inject", defect, "--patience", patience]);
    let output = soak.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && verdicts.iter().any(|verdict| said.contains(verdict)), "{output:?}");
}

#[test]
fn a_wrong_byte_is_noticed() {
    assert_noticed("wrong-byte", "60", &["a wrong byte at"]);
}

#[test]
fn a_hang_is_noticed() {
    assert_noticed("hang", "2", &["a hang"]);
}

#[test]
fn harm_to_a_survivor_is_noticed() {
    assert_noticed("hangup", "60", &["a survivor was harmed", "no death explains"]);
}

#[test]
fn a_leak_of_fds_is_noticed() {
    assert_noticed("fd-leak", "60", &["a leak of fds"]);
}

#[test]
fn a_leak_of_mappings_is_noticed() {
    assert_noticed("mapping-leak", "60", &["a leak of mappings", "and mappings"]);
}

#[test]
fn a_leak_of_one_byte_for_each_death_is_noticed() {
    assert_noticed("heap-leak", "60", &["a leak of heap blocks"]);
}
