//! The futures that give an endpoint or a request, dropped at every poll.

use tokio::task::unconstrained;
use uct::Error;
use uct::listener::Answer;
use uct_conformance::Test;

use crate::sweep::Sweep;
use crate::{block_on, end_of, hear, listen, next, open, patient, place_from};

on_each_transport!(connect, incoming, request, accept, call);

fn connect(t: &Test) {
    let greeter = t.role(|parent| {
        block_on(async {
            let iface = open(t);
            parent.send(iface.address());
            loop {
                let ep = iface.incoming().await.unwrap();
                ep.send(0, b"hello").await.unwrap();
                ep.close().await.unwrap();
            }
        });
    });
    let greeter = greeter.spawn();
    block_on(async {
        let (mut sweep, address) = (Sweep::new(5), greeter.recv());
        while !sweep.is_done() {
            let (iface, begins) = (open(t), sweep.will_poll());
            let ep = match sweep.run(unconstrained(iface.connect(&address))).await {
                Some(ep) => ep,
                None if begins => iface.incoming().await,
                None => iface.connect(&address).await,
            };
            let ep = ep.unwrap();
            assert_eq!(next(&ep).await, b"hello");
            assert_eq!(end_of(&ep).await, Ok(()));
        }
    });
}

fn incoming(t: &Test) {
    let caller = t.role(|parent| {
        block_on(async {
            let address = parent.recv();
            loop {
                let ep = open(t).connect(&address).await.unwrap();
                ep.send(0, &hear(parent).await).await.unwrap();
                ep.close().await.unwrap();
            }
        });
    });
    let caller = caller.spawn();
    block_on(async {
        let (mut sweep, iface) = (Sweep::new(5), open(t));
        caller.send(iface.address());
        for number in (0_u64..).map(u64::to_ne_bytes) {
            caller.send(&number);
            let ep = sweep.retry(|| iface.incoming()).await.unwrap();
            assert_eq!(next(&ep).await, number);
            assert_eq!(end_of(&ep).await, Ok(()));
            if sweep.is_done() {
                break;
            }
        }
    });
}

fn request(t: &Test) {
    let client = t.role(|parent| {
        block_on(async {
            let (iface, place) = (open(t), place_from(parent));
            loop {
                let data = parent.recv();
                let answer = iface.call(&place, &data, &patient()).await.unwrap();
                assert!(matches!(answer, Answer::Rejected { reply, .. } if reply == data));
                parent.signal();
            }
        });
    });
    let client = client.spawn();
    block_on(async {
        let (mut sweep, listener) = (Sweep::new(1), listen(&client).await);
        for number in (0..10_u64).map(u64::to_ne_bytes) {
            client.send(&number);
            let request = sweep.retry(|| listener.request()).await.unwrap();
            assert_eq!(request.data(), number);
            request.reject(&number).unwrap();
            client.recv();
        }
        assert!(sweep.is_done());
    });
}

fn accept(t: &Test) {
    let client = t.role(|parent| {
        block_on(async {
            let (iface, place) = (open(t), place_from(parent));
            loop {
                match iface.call(&place, b"", &patient()).await {
                    Ok(Answer::Accepted { ep, reply, .. }) => {
                        ep.send(0, &reply).await.unwrap();
                        ep.close().await.unwrap();
                        parent.send(b"accepted");
                    }
                    Ok(Answer::Rejected { .. }) => parent.send(b"rejected"),
                    Err(error) => {
                        assert!(
                            matches!(error.cause().downcast_ref(), Some(Error::Unreachable(_))),
                            "{error}"
                        );
                        parent.send(b"failed");
                    }
                }
            }
        });
    });
    let client = client.spawn();
    block_on(async {
        let (mut sweep, iface, listener) = (Sweep::new(3), open(t), listen(&client).await);
        while !sweep.is_done() {
            let (request, begins) = (listener.request().await.unwrap(), sweep.will_poll());
            let outcome = match sweep.run(iface.accept(request, b"welcome")).await {
                Some(ep) => {
                    let ep = ep.unwrap();
                    assert_eq!(next(&ep).await, b"welcome");
                    assert_eq!(end_of(&ep).await, Ok(()));
                    "accepted"
                }
                None if begins => "failed",
                None => "rejected",
            };
            assert_eq!(hear(&client).await, outcome.as_bytes());
        }
    });
}

/// The server greets each call with its number, which must not reach the endpoint of another.
fn call(t: &Test) {
    let server = t.role(|parent| {
        block_on(async {
            let (iface, listener, mut endpoints) = (open(t), listen(parent).await, Vec::new());
            loop {
                let request = listener.request().await.unwrap();
                let number = request.data().to_vec();
                if let Ok(ep) = iface.accept(request, b"").await {
                    _ = ep.send(0, &number).await;
                    endpoints.push(ep);
                }
            }
        });
    });
    let server = server.spawn();
    block_on(async {
        let (mut sweep, place, settings, mut number) = (Sweep::new(3), place_from(&server), patient(), 0_u64);
        while !sweep.is_done() {
            let iface = open(t);
            let answer = loop {
                number += 1;
                if let Some(answer) = sweep.run(iface.call(&place, &number.to_ne_bytes(), &settings)).await {
                    break answer.unwrap();
                }
            };
            let Answer::Accepted { ep, .. } = answer else { panic!("{answer:?}") };
            assert_eq!(next(&ep).await, number.to_ne_bytes());
        }
    });
}
