//! The side that follows: it runs whatever tests one client asks for, within its limits.

use std::io::{self, Write};
use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use uct::Settings;
use uct::ucs::settings::Size;

use crate::command::Options;
use crate::control::{Control, Message, out_of_turn};
use crate::lobby::Lobby;
use crate::spec::{Family, Spec};
use crate::{host, note, peer, work};

/// A client knows what it wants before it connects.
const FIRST_REQUEST: Duration = Duration::from_secs(5);

struct Server {
    settings: Settings,
    max_memory: usize,
    /// Replaces the device that the client names.
    device: Option<String>,
    idle_peers: usize,
}

/// Serves the first client whose first request is acceptable, and then ends.
pub(crate) fn listen(options: &Options) -> Result<()> {
    let (settings, device) = (uct_tag::settings::from_env()?, options.test.device.clone());
    let server = Server { settings, max_memory: options.max_memory.0, device, idle_peers: 0 };
    options.cpus.iter().try_for_each(|cpus| host::pin(&cpus.0))?;

    let name = options.bind.as_deref().unwrap_or(if options.ipv6 { "::" } else { "0.0.0.0" });
    let listener = TcpListener::bind(&peer::resolve(name, options.port)?[..])
        .with_context(|| format!("cannot listen on {name} port {}", options.port))?;
    writeln!(io::stdout(), "Waiting for connection on {}", listener.local_addr()?)?;

    let mut lobby = Lobby::new(listener)?;
    loop {
        let (control, from) = lobby.next_client()?;
        match server.request(&control, Some(FIRST_REQUEST)) {
            Ok(first) => {
                drop(lobby);
                // A script may have stopped reading after the first line.
                let _ = writeln!(io::stdout(), "Accepted connection from {from}");
                return server.serve(&control, first).map_err(|error| control.settle(error));
            }
            Err(why) => note(format_args!("dropped a connection from {from}: {:#}", control.settle(why))),
        }
    }
}

/// Serves the `--local` client that started this process, and leaves it to report any failure.
pub(crate) fn serve_parent(options: &Options) -> Result<()> {
    peer::serve_parent(options, |control, settings| {
        let server =
            Server { settings, max_memory: usize::MAX, device: None, idle_peers: options.idle_peers };
        server.serve(control, server.request(control, None)?)
    })
}

/// Serves rank 0 of this job, and leaves it to report any failure.
pub(crate) fn serve_rank(options: &Options, settings: Settings, control: Control) {
    let server =
        Server { settings, max_memory: usize::MAX, device: options.test.device.clone(), idle_peers: 0 };
    if let Err(error) = server.request(&control, None).and_then(|first| server.serve(&control, first)) {
        control.settle(error);
    }
}

impl Server {
    fn serve(&self, control: &Control, mut next: Option<Spec>) -> Result<()> {
        while let Some(spec) = next {
            work::follow(&spec, &self.settings, control)?;
            control.send(&Message::Finished)?;
            next = self.request(control, None)?;
        }
        Ok(())
    }

    /// The client's next test, if it has one.
    fn request(&self, control: &Control, timeout: Option<Duration>) -> Result<Option<Spec>> {
        let mut spec = match control.receive(timeout)? {
            Message::Run(spec) => spec,
            Message::Bye if timeout.is_none() => return Ok(None),
            _ => return Err(out_of_turn()),
        };
        spec.check()?;
        ensure!(spec.test.family() != Family::Crowd, "{} needs --local", spec.test);
        ensure!(
            spec.memory() <= self.max_memory,
            "the test needs up to {} of memory, above the server's limit of {}; raise its --max-memory",
            host::mebibytes(spec.memory()),
            Size(self.max_memory)
        );
        host::check_memory(spec.memory())?;
        spec.device = self.device.clone().or(spec.device);
        spec.idle_peers = self.idle_peers;
        Ok(Some(spec))
    }
}
