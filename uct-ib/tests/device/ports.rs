//! The choice of a port, a GID and an MTU.

use ucs::settings::{Count, Size};
use uct_conformance::case;
use uct_core::{Device, Settings, Transport, Tx};
use uct_ib::Rc;
use uct_ib::settings::{IB_DEVICE, IB_GID_INDEX, IB_MTU};

use crate::initiator::{Initiator, Target, target};
use crate::{KIB, rc};

const LEN: usize = 64 * KIB;

fn detail<'a>(device: &'a Device, label: &str) -> &'a str {
    device.details.iter().find(|detail| detail.0 == label).map_or("", |detail| &detail.1)
}

/// This one needs no device.
#[test]
fn discovery_gives_a_port_or_the_reason_and_a_remedy() {
    let (devices, opened) = (Rc::devices(&Settings::default()), Rc::open(None, &Settings::default()));
    match (&devices[0].attributes, opened) {
        (Ok(_), Ok(iface)) => {
            assert_eq!(
                (&*iface.attributes().device, detail(&devices[0], "default")),
                (&*devices[0].name, "yes")
            );
        }
        (Err(listed), Err(opened)) => {
            assert_eq!(listed.to_string(), opened.to_string());
            assert!(listed.remedy().is_some() || listed.to_string().contains("; raise "), "{listed}");
        }
        (listed, opened) => panic!("discovery gave {listed:?}, and opening {opened:?}"),
    }
}

#[test]
fn a_device_or_gid_that_is_not_there_is_refused_with_the_choices() {
    case!(rc(), |t| {
        let refusal = |settings: Result<_, _>| Rc::open(None, &settings.unwrap()).unwrap_err().to_string();
        let error = refusal(Settings::default().with(&IB_DEVICE, "mlx9_9".to_owned()));
        assert!(error.contains("\"mlx9_9\"") && error.contains(&*t.attributes().device), "{error}");
        let error = refusal(Settings::default().with(&IB_GID_INDEX, Some(Count(255))));
        assert!(error.contains("no GID at index 255") && error.contains("one of: 0 ("), "{error}");
    });
}

#[test]
fn ends_whose_mtus_differ_move_many_packets_both_ways() {
    case!(rc(), |t| {
        let settings = Settings::default().with(&IB_MTU, Size(512)).unwrap();
        let mut initiator = Initiator::connect(Target(target(t, LEN).spawn()), None, &settings);
        assert_eq!(detail(&Rc::devices(&settings)[0], "MTU"), "512");
        initiator.check_put(&mut vec![0; LEN], 1);
        initiator.check_get(&mut vec![0; LEN], 2);
    });
}

#[test]
#[cfg(not(feature = "rdma-sys"))]
fn a_library_that_does_not_load_is_named_with_a_remedy() {
    case!(rc(), |t| {
        let without_library = t.role(|_| {
            let why = Rc::devices(&Settings::default()).remove(0).attributes.unwrap_err().to_string();
            assert!(why.starts_with("cannot load libibverbs: ") && why.contains("libibverbs.so.1"), "{why}");
            assert!(why.contains("install rdma-core"), "{why}");
        });
        let directory = std::env::temp_dir().join(format!("uct-no-verbs-{:x}", ucs::os::random_id()));
        std::fs::create_dir(&directory).unwrap();
        std::fs::write(directory.join("libibverbs.so.1"), "").unwrap();
        without_library.spawn_with(|command| _ = command.env("LD_LIBRARY_PATH", &directory)).join();
        std::fs::remove_dir_all(directory).unwrap();
    });
}
