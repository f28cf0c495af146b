//! `rc` endpoints that spread over two ports, and go on over the other or over `tcp` when those fail.

mod scene;
mod soft_roce;

use std::time::{Duration, Instant};

use scene::{DATA, Fabric, LONG, Scene, play};
use uct::settings::{Entry, IB_DEVICE_ATOMICS, MAX_RAILS, RCACHE_MAX_BYTES};
use uct::{Buffer, Ep, Error, Features, Iface, IfaceExt, Posted, Transport, Tx, Worker};
use uct_conformance::{Subject, case, pattern};

use crate::{Group, double, settings};

struct Double;

impl Double {
    fn install() -> Self {
        double::install(double::Model { ports: 2, ..double::Model::default() });
        Self
    }
}

impl Fabric for Double {
    fn ports(&self) -> [&'static str; 2] {
        ["double0:1", "double0:2"]
    }

    fn set_cut(&self, port: usize, is_cut: bool) {
        double::change(|model| {
            model.cut_ports.retain(|&other| other != port as u8 + 1);
            model.cut_ports.extend(is_cut.then_some(port as u8 + 1));
        });
    }

    fn carried(&self, port: usize) -> usize {
        double::rdma_bytes(port as u8 + 1)
    }
}

#[track_caller]
fn takes_both_ports(scene: &mut Scene<'_>, transfer: impl Fn(&mut Scene<'_>)) {
    let before = [0, 1].map(|port| scene.fabric.carried(port));
    // A pause of this process can make a port seem slow for a while.
    let has_taken_both = (0..1000).any(|_| {
        transfer(scene);
        (0..2).all(|port| scene.fabric.carried(port) - before[port] >= LONG / 2)
    });
    assert!(has_taken_both, "one port stayed idle");
}

fn long_transfers_take_both_ports(scene: &mut Scene<'_>) {
    takes_both_ports(scene, |scene| scene.echo(LONG));
    let turn = scene.server_turn;
    let _target_is_busy = turn.lock().unwrap();
    takes_both_ports(scene, |scene| scene.put_and_get(LONG));
}

fn the_ports_fail_in_turn_and_come_back(scene: &mut Scene<'_>) {
    for (port, way) in [(0, format!("rc on {}", scene.fabric.ports()[1])), (1, "tcp on lo".to_owned())] {
        scene.fabric.set_cut(port, true);
        scene.do_everything();
        assert_eq!(scene.way(), way);
    }
    (0..2).for_each(|port| scene.fabric.set_cut(port, false));
    scene.await_both_ports();
    long_transfers_take_both_ports(scene);
}

#[test]
fn long_transfers_take_both_ports_while_their_target_is_busy() {
    case!(Subject::of::<Worker>(), |_| play(&Double::install(), "rc", long_transfers_take_both_ports));
}

#[test]
fn an_endpoint_outlives_its_ports_and_uses_them_again() {
    case!(Subject::of::<Worker>(), |_| play(
        &Double::install(),
        "rc,tcp",
        the_ports_fail_in_turn_and_come_back
    ));
}

#[test]
fn what_arrived_without_an_acknowledgement_is_not_done_twice() {
    case!(Subject::of::<Worker>(), |_| {
        let fabric = Double::install();
        double::change(|model| model.cuts_after_arrival = true);
        let acts: [fn(&mut Scene<'_>); 4] =
            [|it| it.count(), |it| it.echo(8), |it| it.echo(LONG), |it| it.put_and_get(100)];
        for act in acts {
            play(&fabric, "rc,tcp", |scene| {
                assert!(!scene.client.attributes_of(scene.ep).features.contains(Features::DEVICE_ATOMICS));
                (0..2).for_each(|port| fabric.set_cut(port, true));
                act(scene);
                scene.do_everything();
                (0..2).for_each(|port| fabric.set_cut(port, false));
            });
        }
    });
}

#[test]
fn a_put_is_sent_again_only_when_its_target_has_closed_the_rail() {
    case!(Subject::of::<Worker>(), |_| {
        play(&Double::install(), "rc,tcp", |scene| {
            let (rkey, turn) = (scene.rkey, scene.server_turn);
            let target_is_busy = turn.lock().unwrap();
            scene.fabric.set_cut(0, true);
            scene.client.put_short(rkey, DATA, b"old").unwrap();
            scene.linger(Duration::from_millis(100));
            scene.client.put_short(rkey, DATA, b"new").unwrap();
            scene.linger(Duration::from_millis(100));
            scene.assert_region_has(&[0; 3]);
            drop(target_is_busy);
            scene.client.flush_blocking(scene.ep, |_, _| {}).unwrap();
            scene.assert_region_has(b"new");
        });
    });
}

#[test]
fn a_worker_keeps_to_one_port_if_that_does_atomics_or_little_may_be_pinned() {
    case!(Subject::of::<Worker>(), |_| {
        let devices = format!("lo,{}", Double::install().ports().join(","));
        double::change(|model| model.atomics = double::sys::IBV_ATOMIC_GLOB);
        let roomy = RCACHE_MAX_BYTES.apply(settings("rc,tcp", &devices), "1G").unwrap();
        for (settings, has_rails) in [
            (IB_DEVICE_ATOMICS.apply(roomy.clone(), "yes"), false),
            (MAX_RAILS.apply(roomy.clone(), "1"), false),
            (RCACHE_MAX_BYTES.apply(roomy, "8M"), true),
        ] {
            let settings = settings.unwrap();
            let mut group = Group::new([(); 2].map(|()| Worker::open(None, &settings).unwrap()));
            assert_eq!(group.workers[0].transports().count(), 2);
            let [choice, _] = group.talk(0, 1);
            assert_eq!(choice.attributes.unwrap().features.contains(Features::DEVICE_ATOMICS), !has_rails);
        }
    });
}

#[test]
fn two_workers_that_are_dropped_with_full_queues_do_not_wait_for_each_other() {
    case!(Subject::of::<Worker>(), |_| {
        Double::install();
        for is_paused in [false, true] {
            let mut group = Group::new(
                [(); 2].map(|()| Worker::open(None, &settings("rc,tcp", "lo,double0:1")).unwrap()),
            );
            let eps = [group.connect(0, 1), group.connect(1, 0)];
            group.until(|logs| logs.iter().all(|log| !log.connected.is_empty()).then_some(()));
            let mut fill = |(worker, ep): (&mut Worker, Ep)| {
                if is_paused {
                    worker.pause(ep).unwrap();
                }
                let sent = std::iter::from_fn(|| worker.am_short(ep, 0, &[0; 8000]).ok()).count();
                sent + if is_paused { worker.progress(|_, _| {}) } else { 0 }
            };
            while group.workers.iter_mut().zip(eps).map(&mut fill).sum::<usize>() > 0 {}
            let start = Instant::now();
            std::thread::scope(|threads| {
                group.workers.map(|worker| drop(threads.spawn(move || drop(worker))))
            });
            // After 10 s, each would give up on a peer in its own process.
            assert!(start.elapsed() < Duration::from_secs(8));
        }
    });
}

#[test]
fn memory_that_cannot_be_pinned_goes_as_records() {
    case!(Subject::of::<Worker>(), |_| {
        play(&Double::install(), "rc,tcp", |scene| {
            let pinned = double::pinned_bytes();
            double::change(|model| model.memlock = pinned + (300 << 10));
            scene.do_everything();
        });
    });
}

#[test]
fn an_endpoint_fails_when_no_way_is_left_and_gives_its_memory_back() {
    case!(Subject::of::<Worker>(), |_| {
        play(&Double::install(), "rc", |scene| {
            (0..2).for_each(|port| scene.fabric.set_cut(port, true));
            let source = Buffer::from(pattern(1, LONG)).into();
            assert!(matches!(scene.client.put_zcopy(scene.rkey, DATA, source, 7), Ok(Posted::Pending)));
            scene.linger(Duration::from_millis(100));
            let done = std::iter::from_fn(|| scene.client.poll()).find_map(|event| match event {
                uct::tag::Event::Completed(done) => Some((done.result, done.local)),
                _ => None,
            });
            let (result, local) = done.expect("the put has ended");
            assert!(matches!(result, Err(Error::Unreachable(_))), "{result:?}");
            assert!(local.unwrap().into_values::<u8>().unwrap() == pattern(1, LONG));
        });
    });
}
