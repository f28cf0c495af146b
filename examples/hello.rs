//! Hello, world, between two processes: `cargo run --example hello`.
//!
//! The program starts a copy of itself, which connects, sends a greeting and gets an answer.

use std::env;
use std::error::Error;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use uct::{Event, Iface, Tx};

type Outcome = Result<(), Box<dyn Error>>;

/// Message ids mean what the application says that they mean.
const GREETING: u8 = 1;
const ANSWER: u8 = 2;
const PATIENCE: Duration = Duration::from_secs(30);

fn main() -> Outcome {
    let iface = uct::open("posix")?;
    if env::args().any(|arg| arg == "--client") { client(iface) } else { server(iface) }
}

fn server(mut iface: impl Iface) -> Outcome {
    // An address holds a secret, so it goes through a pipe and not on the command line.
    let mut client = Command::new(env::current_exe()?).arg("--client").stdin(Stdio::piped()).spawn()?;
    client.stdin.take().ok_or("the client has no pipe")?.write_all(iface.address())?;

    until_closed(&mut iface, |tx, event| match event {
        Event::Message(message) if message.id == GREETING => {
            let greeting = message.payload.to_vec();
            println!("server got: {}", greeting.escape_ascii());
            // An empty queue has room. A busier program would keep what gives `WouldBlock` until `Writable`.
            Ok(tx.am_iov(message.ep, ANSWER, &[&greeting, b", world"])?)
        }
        _ => Ok(()),
    })?;
    if client.wait()?.success() { Ok(()) } else { Err("the client failed".into()) }
}

fn client(mut iface: impl Iface) -> Outcome {
    let mut address = Vec::new();
    io::stdin().read_to_end(&mut address)?;
    iface.connect(&address)?;

    let mut answer = Vec::new();
    until_closed(&mut iface, |tx, event| match event {
        Event::Connected(ep) => Ok(tx.am_short(ep, GREETING, b"hello")?),
        Event::Message(message) if message.id == ANSWER => {
            answer = message.payload.to_vec();
            Ok(tx.close(message.ep)?)
        }
        _ => Ok(()),
    })?;
    println!("client got: {}", answer.escape_ascii());
    if answer == b"hello, world" { Ok(()) } else { Err("the answer is wrong".into()) }
}

/// Hands events to `on`, and sleeps between them, until the endpoint ends or `on` fails.
fn until_closed<I: Iface>(
    iface: &mut I,
    mut on: impl FnMut(&mut I::Sender<'_>, Event<'_>) -> Outcome,
) -> Outcome {
    let mut end: Option<Outcome> = None;
    loop {
        iface.progress(|tx, event| match event {
            _ if end.is_some() => {}
            Event::Closed(_) => end = Some(Ok(())),
            Event::Failed(_, why) => end = Some(Err(why.into())),
            event => end = on(tx, event).err().map(Err),
        });
        if let Some(outcome) = end {
            return outcome;
        }
        if !iface.wait(Some(PATIENCE))? {
            return Err("the peer is silent".into());
        }
    }
}
