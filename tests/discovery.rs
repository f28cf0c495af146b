//! Finding transports, devices and settings, with whichever features are on.

mod support;

use std::collections::HashSet;
use std::env;
use std::process::Command;

use support::{time_limit, usable_transports};
use uct::settings::KEEP_MAX;
use uct::{Settings, Transport, Tx};

#[test]
fn each_feature_brings_its_transport() {
    let _limit = time_limit(60);
    macro_rules! features {
        ($($name:literal)*) => { [$(($name, cfg!(feature = $name))),*] };
    }
    for (name, on) in features!("self" "posix" "sysv" "cma" "xpmem" "rc" "tcp") {
        assert_eq!(uct::transports().contains(&name), on, "{name}");
        assert_eq!(uct::open(name).is_err_and(|why| why.to_string().contains("has none")), !on, "{name}");
    }
    assert_eq!(uct::transports().last(), Some(&"auto"));
}

#[test]
fn names_are_taken_as_people_type_them() {
    let _limit = time_limit(60);
    for name in usable_transports() {
        for typed in [name.to_owned(), name.to_uppercase(), format!(" \t{name}\r\n")] {
            assert_eq!(uct::open(&typed).unwrap().attributes().transport, name);
        }
    }
}

#[test]
fn an_unknown_name_gives_the_list_on_one_short_line() {
    let _limit = time_limit(60);
    for typed in ["", "posx", "self,posix", "a\nb", &"\u{e9}".repeat(1 << 20)] {
        let message = uct::open(typed).unwrap_err().to_string();
        assert!(message.contains(&uct::transports().join(", ")), "{message}");
        assert!(message.len() < 400 && !message.contains('\n'), "{message}");
    }
    assert!(uct::open("posx").unwrap_err().to_string().contains("\"posx\""));
}

#[test]
fn every_usable_device_opens_as_it_was_described() {
    let _limit = time_limit(60);
    let settings = Settings::default();
    let devices = uct::devices(&settings);
    let mut transports: Vec<_> = devices.iter().map(|device| device.transport).collect();
    transports.dedup();
    assert_eq!(transports, uct::transports());
    for device in devices {
        let opened = uct::open_with(device.transport, Some(&format!(" {} ", device.name)), &settings);
        assert_eq!(opened.ok().map(|iface| iface.attributes().clone()), device.attributes.ok());
    }
}

#[test]
fn a_blank_device_is_the_best_and_an_unknown_one_is_named() {
    let _limit = time_limit(60);
    for name in usable_transports() {
        let open = |device| uct::open_with(name, device, &Settings::default());
        assert_eq!(open(Some(" ")).unwrap().attributes(), open(None).unwrap().attributes());
        let message = open(Some("nowhere0")).unwrap_err().to_string();
        assert!(message.contains("nowhere0"), "{message}");
    }
}

#[test]
fn the_schema_has_every_setting_once() {
    let _limit = time_limit(60);
    let variables: HashSet<_> = uct::schema().iter().map(|entry| entry.variable()).collect();
    assert_eq!(variables.len(), uct::schema().len());
    assert!(variables.contains("UCT_ALLOC_METHODS") && variables.contains("UCT_KEEP_MAX"));
    assert!(uct::Worker::settings().iter().all(|entry| variables.contains(&entry.variable())));
}

#[test]
fn every_setting_has_help_and_takes_its_own_default() {
    let _limit = time_limit(60);
    for entry in uct::schema() {
        let chosen = entry.apply(Settings::default(), entry.default_text()).unwrap();
        assert_eq!(entry.current(&chosen), entry.current(&Settings::default()));
        assert!(!entry.help().is_empty(), "{}", entry.variable());
    }
}

/// Runs `body` in a copy of this test program whose whole environment is `vars`, and returns its stderr.
fn stderr_with(vars: &[(&str, &str)], body: impl FnOnce()) -> Option<String> {
    const INSIDE: &str = "DISCOVERY_TEST_INSIDE";
    let _limit = time_limit(60);
    if env::var_os(INSIDE).is_some() {
        body();
        return None;
    }
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env_clear()
        .envs(vars.iter().copied().chain([(INSIDE, "1")]))
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{stdout}");
    Some(String::from_utf8(output.stderr).unwrap())
}

#[test]
fn known_variables_are_read_in_silence() {
    let read = || assert_eq!(uct::settings_from_env().unwrap().get(&KEEP_MAX).0, 3 << 19);
    if let Some(stderr) = stderr_with(&[("UCT_KEEP_MAX", " 1.5 mib ")], read) {
        assert_eq!(stderr, "");
    }
}

#[test]
fn misspelt_variables_are_warned_of_once() {
    let read = || (0..3).for_each(|_| drop(uct::settings_from_env().unwrap()));
    if let Some(stderr) = stderr_with(&[("UCT_KEPE_MAX", "1M"), ("uct_max_imports", "9")], read) {
        assert_eq!(
            stderr,
            "uct: warning: UCT_KEPE_MAX is not a setting and is ignored; the nearest is UCT_KEEP_MAX\n\
             uct: warning: uct_max_imports is not a setting and is ignored; the nearest is UCT_MAX_IMPORTS\n"
        );
    }
}

#[test]
fn a_bad_value_stops_open_but_not_open_with() {
    stderr_with(&[("UCT_KEEP_MAX", "lots")], || {
        let message = uct::settings_from_env().unwrap_err().to_string();
        assert!(message.contains("UCT_KEEP_MAX=\"lots\""), "{message}");
        for name in usable_transports() {
            assert_eq!(uct::open(name).unwrap_err().to_string(), message);
            uct::open_with(name, None, &Settings::default()).unwrap();
        }
    });
}
