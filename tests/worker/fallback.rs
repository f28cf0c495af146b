//! A worker whose verbs device is a double.

use uct::settings::{ENCRYPT, Entry};
use uct::{Error, Reason, Transport, Worker};
use uct_conformance::{Subject, case};

use crate::{Group, double, reason, settings};

fn pair() -> Group<2> {
    Group::new([(); 2].map(|()| Worker::open(None, &settings("rc,tcp", "lo,double0:1")).unwrap()))
}

#[test]
fn rc_is_set_up_over_an_encrypted_side_channel_if_either_side_asks() {
    case!(Subject::of::<Worker>(), |_| {
        double::install(double::Model::default());
        let open =
            |encrypt| Worker::open(None, &ENCRYPT.apply(settings("rc", "lo,double0:1"), encrypt).unwrap());
        for sides in [["always", "no"], ["no", "always"]] {
            let [choice, _] = Group::new(sides.map(|side| open(side).unwrap())).talk(0, 1);
            assert_eq!(choice.transport(), Some("rc"));
        }
    });
}

#[test]
fn tcp_carries_an_endpoint_that_no_rdma_packet_reaches() {
    case!(Subject::of::<Worker>(), |_| {
        double::install(double::Model::default());
        let [choice, _] = pair().talk(0, 1);
        assert_eq!(choice.transport(), Some("rc"));

        double::change(|model| model.loses_packets = true);
        let [choice, _] = pair().talk(0, 1);
        assert_eq!(choice.transport(), Some("tcp"));
        let why = reason(&choice, "rc");
        assert!(
            matches!(why, Reason::Failed(Error::Unreachable(why)) if why.contains("no RDMA packet")),
            "{why}"
        );
    });
}
