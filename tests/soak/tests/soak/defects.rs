//! The soak notices each kind of defect that it looks for.

use std::process::Command;

use crate::netns::{Host, skip};

#[track_caller]
fn assert_noticed(defect: &str, patience: &str, verdicts: &[&str]) {
    assert_fails(&["--kills=90", "--transport=posix", "--inject", defect, "--patience", patience], verdicts);
}

#[track_caller]
fn assert_fails(options: &[&str], verdicts: &[&str]) {
    let output = Command::new(env!("CARGO_BIN_EXE_uct-soak")).arg("--seed=1").args(options).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && verdicts.iter().any(|verdict| said.contains(verdict)), "{output:?}");
}

#[test]
fn a_wrong_byte_is_noticed() {
    assert_noticed("wrong-byte", "60", &["a wrong byte at"]);
}

#[test]
fn a_wrong_byte_between_hosts_is_noticed() {
    match Host::pair() {
        Ok(_) => assert_fails(&["--cuts=1", "--inject=wrong-byte"], &["a wrong byte at"]),
        Err(why) => skip(&why),
    }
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
