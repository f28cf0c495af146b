//! Which transports a worker opens.

use uct::settings::{Entry, SOCKET_DIR, TCP_PORT_RANGE, TLS};
use uct::{Settings, Transport, Worker};

use crate::settings;

fn opened(device: Option<&str>, transports: &str, devices: &str) -> String {
    let worker = Worker::open(device, &settings(transports, devices)).unwrap();
    let names: Vec<_> = worker.transports().map(|it| it.transport).collect();
    assert_eq!(names.len() + worker.left_out().count(), 7, "each is open or has a reason");
    // Whether the kernel allows `cma` depends on the machine.
    names.join(" ").replace(" cma", "")
}

#[test]
fn the_list_of_transports_decides() {
    for (list, expected) in [
        ("all", "self posix tcp"),
        ("sm", "posix"),
        ("TCP, self", "self tcp"),
        ("^sm", "self tcp"),
        ("^tcp,self", "posix"),
        #[cfg(feature = "sysv")]
        ("^posix", "self sysv tcp"),
        #[cfg(feature = "sysv")]
        ("sysv,posix", "posix sysv"),
    ] {
        assert_eq!(opened(None, list, "lo"), expected, "{list}");
    }
}

#[test]
#[cfg(feature = "cma")]
fn cma_is_opened_beside_posix_wherever_it_works() {
    let has_cma = |list| {
        Worker::open(None, &settings(list, "lo")).unwrap().transports().any(|it| it.transport == "cma")
    };
    assert_eq!([has_cma("all"), has_cma("mm")], [uct::Cma::open(None, &Settings::default()).is_ok(), false]);
}

#[test]
fn xpmem_is_tried_only_when_it_is_named() {
    let is_tried = |list| {
        let worker = Worker::open(None, &settings(list, "lo")).unwrap();
        !worker.left_out().any(|(name, why)| name == "xpmem" && why.contains("UCT_TLS does not name it"))
    };
    assert_eq!(["all", "^posix,sysv", "xpmem,tcp"].map(is_tried), [false, false, true]);
}

#[test]
fn a_bad_list_names_the_variable_and_the_word() {
    let message = TLS.apply(Settings::default(), "sm,tpc").unwrap_err().to_string();
    assert!(message.contains("UCT_TLS") && message.contains("\"tpc\" is no transport"), "{message}");
}

#[test]
fn the_list_of_devices_decides_on_the_network() {
    assert_eq!(opened(Some("memory"), "all", "lo"), "self posix");
    assert_eq!(opened(Some("lo"), "all", "nowhere0"), "self posix tcp");
    assert_eq!(opened(None, "self,sm", "nowhere0"), "self posix");
    for (transports, devices) in [("self,tcp", "nowhere0"), ("all", "nowhere0"), ("all", "nowhere0:1")] {
        let message = Worker::open(None, &settings(transports, devices)).unwrap_err().to_string();
        assert!(message.contains(devices) && message.contains("choose among lo"), "{message}");
    }
}

#[test]
fn a_place_that_cannot_be_listened_at_is_an_error() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    for (setting, value) in [(&SOCKET_DIR as &dyn Entry, "/dev/null/sockets"), (&TCP_PORT_RANGE, &port)] {
        let error = Worker::open(None, &setting.apply(settings("all", "lo"), value).unwrap()).unwrap_err();
        assert!(error.to_string().contains(&*setting.variable()), "{error}");
    }
}
