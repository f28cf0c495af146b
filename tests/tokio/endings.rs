//! What waiting tasks learn when the peer, the endpoint or the runtime goes.

use std::time::Duration;

use uct::{Buffer, Error, Region, Rights};
use uct_conformance::{Channel, Test, numbered, pattern};

use crate::flow::fill;
use crate::{Endpoint, block_on, end_of, hear, listen, next, open, pair, patient, place_from};

on_each_transport!(
    a_death_ends_every_wait_and_comes_after_the_messages,
    a_server_that_dies_fails_the_call,
    dropping_the_last_handle_closes_after_the_messages,
    sends_that_returned_reach_a_late_receiver_after_their_runtime_has_ended,
    an_abort_fails_both_sides,
    a_handle_that_outlives_its_runtime_gives_errors,
);

fn a_death_ends_every_wait_and_comes_after_the_messages(t: &Test) {
    let far = async |ep: Endpoint, parent: &Channel| {
        let region = Region::new(vec![0; 64], Rights::ReadWrite);
        ep.send(0, &region.key()).await.unwrap();
        ep.send(0, b"last words").await.unwrap();
        ep.flush().await.unwrap();
        parent.signal();
        hear(parent).await;
    };
    pair(t, far, async |ep, peer| {
        let rkey = ep.import(&next(&ep).await).await.unwrap();
        hear(peer).await;
        peer.stop();
        let (get, flush, send, ()) = tokio::join!(
            ep.get(rkey, 0, Buffer::from(vec![7; 64])),
            ep.flush(),
            async {
                loop {
                    if let Err(error) = ep.send(0, &[0; 32 << 10]).await {
                        break error;
                    }
                }
            },
            async {
                fill(&ep).await;
                peer.kill();
            }
        );
        let refused = get.unwrap_err();
        assert_eq!(refused.local.into_buffer().unwrap().len(), 64);
        assert_eq!((refused.error, flush, send), (Error::PeerDied, Err(Error::PeerDied), Error::PeerDied));
        assert_eq!(next(&ep).await, b"last words");
        assert_eq!(end_of(&ep).await, Err(Error::PeerDied));
        assert_eq!(ep.close().await, Err(Error::PeerDied));
    });
}

fn a_server_that_dies_fails_the_call(t: &Test) {
    let server = t.role(|parent| {
        block_on(async {
            let (node, listener) = (t.node(), listen(parent).await);
            let _accepting = listener.request().await.unwrap().accept(&node.iface, b"").unwrap();
            parent.signal();
            parent.recv();
        });
    });
    let mut server = server.spawn();
    block_on(async {
        let (iface, place, settings) = (open(t), place_from(&server), patient());
        let (answer, ()) = tokio::join!(iface.call(&place, b"", &settings), async {
            hear(&server).await;
            server.kill();
        });
        let error = answer.unwrap_err();
        assert!(
            matches!(error.cause().downcast_ref(), Some(Error::Unreachable(_) | Error::PeerDied)),
            "{error}"
        );
    });
}

fn dropping_the_last_handle_closes_after_the_messages(t: &Test) {
    let far = async |ep: Endpoint, _: &_| {
        for number in 0..100 {
            assert_eq!(next(&ep).await, numbered(number));
        }
        assert_eq!(end_of(&ep).await, Ok(()));
    };
    pair(t, far, async |ep, _| {
        for number in 0..100 {
            ep.clone().send(0, &numbered(number)).await.unwrap();
        }
    })
    .join();
}

fn a_handle_that_outlives_its_runtime_gives_errors(t: &Test) {
    let (iface, ep) = block_on(async {
        let iface = open(t);
        let ep = iface.connect(iface.address()).await.unwrap();
        (iface, ep)
    });
    block_on(async {
        for error in [ep.send(0, b"").await.err(), ep.recv().await.err(), iface.incoming().await.err()] {
            assert!(error.unwrap().to_string().contains("runtime"));
        }
    });
}

fn sends_that_returned_reach_a_late_receiver_after_their_runtime_has_ended(t: &Test) {
    const COUNT: u64 = 1000;
    let far = async |ep: Endpoint, _: &Channel| {
        next(&ep).await;
        for number in 0..COUNT {
            ep.send(0, &pattern(number, 1000)).await.unwrap();
        }
    };
    let near = async |ep: Endpoint, _: &mut _| {
        ep.send(0, b"the first word").await.unwrap();
        std::thread::sleep(Duration::from_millis(1500));
        let _ = ep.send(0, b"a reply").await;
        for number in 0..COUNT {
            assert_eq!(next(&ep).await, pattern(number, 1000));
        }
    };
    pair(t, far, near).join();
}

fn an_abort_fails_both_sides(t: &Test) {
    let far = async |ep: Endpoint, _: &Channel| {
        ep.send(0, b"here").await.unwrap();
        assert!(end_of(&ep).await.is_err());
    };
    let near = async |ep: Endpoint, _: &mut _| {
        // One that ends before it has a handle or a message is never offered by `incoming`.
        next(&ep).await;
        ep.abort().unwrap();
        assert_eq!(end_of(&ep).await, Err(Error::Aborted));
    };
    pair(t, far, near).join();
}
