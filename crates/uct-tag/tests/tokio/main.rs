//! Awaitable tagged messages between processes.

/// Makes a test of each `fn(&Test)`, in a module for each transport.
macro_rules! on_each_transport {
    ($($case:ident),+ $(,)?) => {
        on_each_transport!(posix: uct_conformance::Subject::of::<uct::Posix>() => $($case)+);
        on_each_transport!(tcp: uct_conformance::Subject::of::<uct::Tcp>().device("lo") => $($case)+);
    };
    ($transport:ident: $subject:expr => $($case:ident)+) => {
        mod $transport {
            $(#[test]
            fn $case() {
                uct_conformance::case!($subject, super::$case);
            })+
        }
    };
}

mod dropped;
mod endings;
mod flow;
#[path = "../../../../tests/tokio/sweep.rs"]
mod sweep;

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use tokio::runtime::Builder;
use uct::transport::Engine;
use uct::{Buffer, Ep, Settings};
use uct_conformance::{Channel, Peer, Test, pattern};
use uct_tag::settings::TAG_MAX_QUEUED;
use uct_tag::{Filter, Tagged};

type AsyncTagged = uct_tag::tokio::AsyncTagged<Engine>;

/// It goes by rendezvous.
const LONG: usize = 300_000;
/// Few, so that sends have to wait for room in the queue.
const QUEUED: usize = 8;

fn block_on<T>(future: impl Future<Output = T>) -> T {
    Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

fn open(t: &Test) -> AsyncTagged {
    let settings = Settings::default().with(&TAG_MAX_QUEUED, uct::settings::Count(QUEUED)).unwrap();
    AsyncTagged::new(Tagged::new(t.node().iface, &settings)).unwrap()
}

async fn meet(t: &Test, other: &Channel) -> (AsyncTagged, Ep) {
    let tagged = open(t);
    let ep = greet(&tagged, other).await;
    (tagged, ep)
}

async fn greet(tagged: &AsyncTagged, other: &Channel) -> Ep {
    other.send(tagged.address());
    let ep = tagged.connect(&other.recv()).await.unwrap();
    other.signal();
    hear(other).await;
    ep
}

/// Runs `far` in a peer and `near` in the case. The peer progresses until the case has finished.
fn pair(
    t: &Test,
    far: impl AsyncFnOnce(&AsyncTagged, Ep, &Channel),
    near: impl AsyncFnOnce(&AsyncTagged, Ep, &Peer),
) {
    let role = t.role(|parent| {
        block_on(async {
            let (tagged, ep) = meet(t, parent).await;
            far(&tagged, ep, parent).await;
            parent.signal();
            hear(parent).await;
        });
    });
    let peer = role.spawn();
    block_on(async {
        let (tagged, ep) = meet(t, &peer).await;
        near(&tagged, ep, &peer).await;
        hear(&peer).await;
        peer.signal();
    });
    peer.join();
}

/// Waits for a note, while the runtime goes on.
async fn hear(channel: &Channel) -> Vec<u8> {
    while !channel.has_note() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    channel.recv()
}

/// Polls `future` once, with a whole budget, and it must not finish.
async fn start(mut future: Pin<&mut impl Future>) {
    tokio::task::yield_now().await;
    assert!(poll_fn(|cx| Poll::Ready(future.as_mut().poll(cx).is_pending())).await, "it has finished");
}

fn sink(len: usize) -> Buffer {
    vec![0; len].into()
}

fn source(tag: u64, len: usize) -> Buffer {
    pattern(tag, len).into()
}

/// Receives a message, checks that it is the `source` of its tag, and returns its tag and length.
async fn next(tagged: &AsyncTagged, filter: Filter) -> (u64, usize) {
    let (envelope, sink) = tagged.recv(filter, sink(LONG)).await.unwrap();
    assert!(sink.into_buffer().unwrap()[..envelope.len] == pattern(envelope.tag, envelope.len));
    (envelope.tag, envelope.len)
}
