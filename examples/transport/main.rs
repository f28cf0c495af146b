//! A transport of one's own, made of `uct::transport` and system calls: `cargo run --example transport`.
//!
//! The transport is in `pipes/`, and `tests/conformance_pipes.rs` runs the conformance suite on it. This program
//! shows it doing what it has no code for: a copy of the program gets a megabyte, and puts it back reversed.

mod pipes;

use std::env;
use std::error::Error;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use pipes::Pipes;
use uct::{Event, Iface, IfaceExt, Region, Rights, Settings, Transport, Tx};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const LEN: usize = 1 << 20;
const KEY: u8 = 1;
const PATIENCE: Duration = Duration::from_secs(30);

fn main() -> Outcome {
    let iface = Pipes::open(None, &Settings::default())?;
    if env::args().any(|arg| arg == "--visitor") { visitor(iface) } else { owner(iface) }
}

fn owner(mut iface: Pipes) -> Outcome {
    let original: Vec<u8> = (0..LEN).map(|index| (index % 251) as u8).collect();
    let region = Region::new(original.clone(), Rights::ReadWrite);
    let mut visitor = Command::new(env::current_exe()?).arg("--visitor").stdin(Stdio::piped()).spawn()?;
    visitor.stdin.take().ok_or("the visitor has no stdin")?.write_all(iface.address())?;

    let ep = until(&mut iface, |event| if let Event::Connected(ep) = event { Some(ep) } else { None })?;
    iface.am_short(ep, KEY, &region.key())?;
    until(&mut iface, |event| matches!(event, Event::Closed(_)).then_some(()))?;

    let mut bytes = vec![0; LEN];
    region.read(0, &mut bytes)?;
    if !visitor.wait()?.success() || !bytes.iter().eq(original.iter().rev()) {
        return Err("the bytes did not come back reversed".into());
    }
    println!("{LEN} bytes came back reversed over {}", iface.attributes().transport);
    Ok(())
}

fn visitor(mut iface: Pipes) -> Outcome {
    let mut address = Vec::new();
    io::stdin().read_to_end(&mut address)?;
    let ep = iface.connect(&address)?;
    let key = until(&mut iface, |event| match event {
        Event::Message(message) if message.id == KEY => Some(message.payload.to_vec()),
        _ => None,
    })?;

    let rkey = iface.import_blocking(ep, &key, |_, _| {})?;
    let mut bytes = vec![0; LEN];
    iface.get_blocking(rkey, 0, &mut bytes, |_, _| {})?;
    bytes.reverse();
    // Dropping the iface then closes the endpoint.
    Ok(iface.put_blocking(rkey, 0, &bytes, |_, _| {})?)
}

/// Progresses, and sleeps in between, until `pick` finds its event or the endpoint fails.
fn until<T>(iface: &mut Pipes, mut pick: impl FnMut(Event<'_>) -> Option<T>) -> Outcome<T> {
    let mut found = None;
    while found.is_none() && iface.wait(Some(PATIENCE))? {
        iface.progress(|_, event| match event {
            Event::Failed(_, why) => found = Some(Err(why)),
            event if found.is_none() => found = pick(event).map(Ok),
            _ => {}
        });
    }
    Ok(found.ok_or("the peer is silent")??)
}
