//! `uct-info`.

use std::io::{self, Write};
use std::process::Command;

use serde_json::Value;

use crate::harness::{Ended, run};

const INFO: &str = env!("CARGO_BIN_EXE_uct-info");

fn json(ended: &Ended) -> Value {
    serde_json::from_str(ended.succeeded()).unwrap()
}

fn find<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|entry| entry[key] == value).unwrap()
}

#[test]
fn each_device_is_shown_with_its_capabilities_and_limits() {
    let (text, all) = (run(&mut Command::new(INFO)), json(&run(Command::new(INFO).arg("--json"))));
    for name in uct::transports() {
        assert!(text.succeeded().contains(&format!("transport {name}, device ")));
        assert!(find(&all["devices"], "transport", name)["usable"].is_boolean());
    }
    let posix = find(&all["devices"], "transport", "posix");
    assert_eq!(posix["max_message"], uct::Tx::attributes(&uct::open("posix").unwrap()).max_message);
    assert!(posix["features"].as_array().unwrap().contains(&"inter_process".into()));
    assert!(text.out.contains("longest message") && text.out.contains("one-sided atomics"));
}

#[test]
fn an_unusable_device_has_a_reason_and_a_remedy() {
    let starved = |flag| run(Command::new("sh").args(["-c", "ulimit -n 4 && exec \"$0\" $1", INFO, flag]));
    let text = starved("");
    assert!(text.succeeded().contains("unusable") && text.out.contains("ulimit -n"), "{text:?}");

    let all = json(&starved("--json"));
    let posix = find(&all["devices"], "transport", "posix");
    assert_eq!(posix["usable"], false);
    assert!(posix["reason"].as_str().unwrap().contains("open files"), "{posix}");
}

#[test]
fn a_missing_driver_is_named_and_the_other_transports_work() {
    let all = json(&run(Command::new(INFO).arg("--json")));
    for (transport, driver, reason) in
        [("xpmem", "/dev/xpmem", "/dev/xpmem"), ("rc", "/dev/infiniband", "verbs")]
    {
        let device = find(&all["devices"], "transport", transport);
        if std::path::Path::new(driver).exists() {
            // The test runner captures `eprintln!`, but not this.
            writeln!(io::stderr(), "SKIPPED a missing driver of {transport}: there is a {driver}").unwrap();
        } else {
            assert!(device["reason"].as_str().unwrap().contains(reason), "{device}");
            assert!(device["remedy"].is_string(), "{device}");
        }
    }
    for transport in ["posix", "tcp", "auto"] {
        assert_eq!(find(&all["devices"], "transport", transport)["usable"], true);
    }
}

#[test]
fn denied_cross_memory_attach_is_named_and_the_worker_does_without() {
    // The filter holds for this thread and the programs that it starts.
    let denied = std::thread::spawn(|| {
        uct_conformance::deny_call(libc::SYS_process_vm_readv);
        json(&run(Command::new(INFO).arg("--json").env("UCT_CMA_ANY_PTRACER", "yes")))
    });
    let all = denied.join().unwrap();
    let cma = find(&all["devices"], "transport", "cma");
    assert!(cma["usable"] == false && cma.to_string().contains("seccomp"), "{cma}");
    assert_eq!(find(&all["devices"], "transport", "auto")["usable"], true);
}

#[test]
fn every_setting_is_listed_with_its_default_and_help() {
    let text = run(Command::new(INFO).arg("-c"));
    let all = json(&run(Command::new(INFO).args(["-c", "--json"]).env("UCT_KEEP_MAX", "2 MiB")));
    for entry in uct::schema() {
        assert!(text.succeeded().contains(&format!(
            "# Default: {}\n{}=",
            entry.default_text(),
            entry.variable()
        )));
        assert!(text.out.contains(entry.help()));
        let listed = find(&all["settings"], "name", &entry.variable());
        assert_eq!([&listed["default"], &listed["help"]], [entry.default_text(), entry.help()]);
    }
    assert_eq!(find(&all["settings"], "name", "UCT_KEEP_MAX")["value"], "2M");
}

#[test]
fn a_mistake_is_one_line() {
    run(Command::new(INFO).env("UCT_KEEP_MAX", "lots")).failed_with("UCT_KEEP_MAX");
    run(Command::new(INFO).arg("--jsno")).failed_with("--json");
}
