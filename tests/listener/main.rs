//! Listeners between processes that sleep on their fds, with no runtime.
#![cfg(any(feature = "posix", feature = "tcp"))]

#[macro_use]
mod each;

mod answers;
mod deaths;
mod mocks;

use std::fmt::Display;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use uct::listener::{Answer, Call, Listener, Request};
use uct::settings::CONNECT_TIMEOUT;
use uct::{Ep, Iface, Result, Settings};
use uct_conformance::{Channel, Node};

/// A deadline that a test cannot reach, and so cannot pass by.
fn patient() -> Settings {
    Settings::default().with(&CONNECT_TIMEOUT, Duration::from_secs(3600)).unwrap()
}

fn impatient() -> Settings {
    Settings::default().with(&CONNECT_TIMEOUT, Duration::from_millis(200)).unwrap()
}

/// Repeats `step` until it has an outcome. It sleeps with no timeout, so a lost wake-up fails the test.
fn finish<S: AsFd, T>(
    node: &mut Node,
    subject: &mut S,
    mut step: impl FnMut(&mut S, &mut Node) -> Result<Option<T>>,
) -> Result<T> {
    loop {
        let work = node.poll();
        if let Some(outcome) = step(subject, node)? {
            return Ok(outcome);
        }
        if work == 0 && node.arm() {
            let mut fds = [PollFd::new(subject, PollFlags::IN), PollFd::new(&node.iface, PollFlags::IN)];
            retry_on_intr(|| poll(&mut fds, None)).unwrap();
        }
    }
}

/// Listens on loopback, and sends the place over `channel`.
fn listen(channel: &Channel, settings: &Settings) -> Listener {
    let listener = Listener::bind("127.0.0.1:0", settings).unwrap();
    channel.send(listener.local_addr().to_string().as_bytes());
    listener
}

fn place_from(channel: &Channel) -> String {
    String::from_utf8(channel.recv()).unwrap()
}

fn next_request(node: &mut Node, listener: &mut Listener) -> Request {
    finish(node, listener, |listener, _| Ok(listener.poll())).unwrap()
}

fn accept(node: &mut Node, request: Request, reply: &[u8]) -> Result<Ep> {
    let mut accepting = request.accept(&node.iface, reply)?;
    finish(node, &mut accepting, |accepting, node| accepting.poll(&mut node.iface))
}

fn call_with(node: &mut Node, place: &str, data: &[u8], settings: &Settings) -> Result<Answer> {
    finish(node, &mut Call::start(place, data, settings).unwrap(), |call, node| call.poll(&mut node.iface))
}

fn call(node: &mut Node, place: &str, data: &[u8]) -> Result<Answer> {
    call_with(node, place, data, &patient())
}

#[track_caller]
fn accepted(answer: Result<Answer>) -> (Ep, Vec<u8>) {
    let Ok(Answer::Accepted { ep, reply, .. }) = answer else { panic!("not accepted: {answer:?}") };
    (ep, reply)
}

#[track_caller]
fn rejected(answer: Result<Answer>) -> Vec<u8> {
    let Ok(Answer::Rejected { reply, .. }) = answer else { panic!("not rejected: {answer:?}") };
    reply
}

/// Both sides call it, to check that their endpoints are the two ends of one.
fn exchange(node: &mut Node, ep: Ep) {
    node.send_numbered(ep, 0..100);
    node.expect_numbered(ep, 0..100);
}

#[track_caller]
fn assert_says(error: impl Display, words: &str) {
    assert!(error.to_string().contains(words), "{:?} does not say {words:?}", error.to_string());
}
