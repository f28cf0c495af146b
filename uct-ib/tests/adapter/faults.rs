//! Failed completions and asynchronous events.

use std::time::Duration;

use uct_conformance::{case, scaled};
use uct_core::{Iface, Tx};

use crate::double::sys::*;
use crate::double::{self, Model};
use crate::group::Group;
use crate::rc;

#[test]
fn a_failed_completion_names_its_status() {
    case!(rc(), |_| {
        let mut group = Group::on(Model::default(), &[]);
        for (status, name) in [
            (IBV_WC_LOC_PROT_ERR, "IBV_WC_LOC_PROT_ERR"),
            (IBV_WC_REM_ACCESS_ERR, "IBV_WC_REM_ACCESS_ERR"),
            (IBV_WC_REM_OP_ERR, "IBV_WC_REM_OP_ERR"),
            (IBV_WC_FATAL_ERR, "IBV_WC_FATAL_ERR"),
        ] {
            let spoke = group.spoke();
            double::fail_next(spoke.hub_qp, status);
            group.hub().am_short(spoke.hub_ep, 0, b"lost").unwrap();
            let error = group.end_of(0, spoke.hub_ep).unwrap_err().to_string();
            assert!(error.contains(name), "{error}");
        }
    });
}

#[test]
fn an_event_wakes_the_iface_and_fails_only_its_idle_endpoint() {
    case!(rc(), |_| {
        let mut group = Group::on(Model::default(), &[]);
        let bystander = group.spoke();
        for (event, name) in
            [(IBV_EVENT_QP_FATAL, "IBV_EVENT_QP_FATAL"), (IBV_EVENT_QP_ACCESS_ERR, "IBV_EVENT_QP_ACCESS_ERR")]
        {
            let spoke = group.spoke();
            group.until(|group| group.hub().arm().then_some(()));
            double::raise(spoke.hub_qp, event);
            assert!(group.hub().wait(Some(scaled(Duration::from_millis(500)))).unwrap());
            let error = group.end_of(0, spoke.hub_ep).unwrap_err().to_string();
            assert!(error.contains(name), "{error}");
            group.talk(bystander);
        }
    });
}

#[test]
fn an_event_explains_the_requests_that_it_flushed() {
    case!(rc(), |_| {
        let mut group = Group::on(Model::default(), &[]);
        let spoke = group.spoke();
        // Until the set-up is over, every `progress` reads the events first.
        std::thread::sleep(Duration::from_millis(20));
        (0..100).for_each(|_| _ = group.poll(0));
        double::raise(spoke.hub_qp, IBV_EVENT_QP_ACCESS_ERR);
        group.hub().am_short(spoke.hub_ep, 0, b"flushed").unwrap();
        let error = group.end_of(0, spoke.hub_ep).unwrap_err().to_string();
        assert!(error.contains("IBV_EVENT_QP_ACCESS_ERR"), "{error}");
    });
}

#[test]
fn a_failed_device_fails_every_endpoint_and_those_to_come() {
    case!(rc(), |_| {
        for (event, name) in [
            (IBV_EVENT_DEVICE_FATAL, "IBV_EVENT_DEVICE_FATAL"),
            (IBV_EVENT_CQ_ERR, "IBV_EVENT_CQ_ERR"),
            (IBV_EVENT_SRQ_ERR, "IBV_EVENT_SRQ_ERR"),
        ] {
            let mut group = Group::on(Model::default(), &[]);
            let spokes = [group.spoke(), group.spoke()];
            double::raise(spokes[0].hub_qp, event);
            for spoke in spokes {
                let error = group.end_of(0, spoke.hub_ep).unwrap_err().to_string();
                assert!(error.contains(name), "{error}");
            }
            let late = group.open(&[]);
            assert!(group.dial(late).is_err());
        }
    });
}

#[test]
fn news_of_the_port_is_read_and_ends_nothing() {
    case!(rc(), |_| {
        let mut group = Group::on(Model::default(), &[]);
        let spoke = group.spoke();
        for event in [IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE, IBV_EVENT_COMM_EST, 1000] {
            double::raise(spoke.hub_qp, event);
        }
        group.until(|_| (double::open_events() == 0).then_some(()));
        group.talk(spoke);
    });
}
