//! The side that follows: it runs whatever tests one client asks for, within its limits.

use std::cell::RefCell;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use uct::Settings;
use uct::settings::{Entry, TCP_PORT_RANGE};
use uct::ucs::settings::Size;

use crate::command::Options;
use crate::control::{Control, Message, out_of_turn};
use crate::partner::{Partner, Way};
use crate::spec::{Family, Spec};
use crate::{host, note, peer, port, work};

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
    let settings = spare_port(settings, options.port)?;
    let server = Server { settings, max_memory: options.max_memory.0, device, idle_peers: 0 };
    options.cpus.iter().try_for_each(|cpus| host::pin(&cpus.0))?;

    let name = options.bind.as_deref().unwrap_or(if options.ipv6 { "::" } else { "0.0.0.0" });
    let mut listener = port::listen(name, options.port, &server.settings)?;
    writeln!(io::stdout(), "Waiting for connection on {}", listener.local_addr())?;

    loop {
        let ((control, _relay), from) = port::next_client(&mut listener, &server.settings)?;
        match server.request(&control, Some(port::FIRST_REQUEST)) {
            Ok(first) => {
                // A script may have stopped reading after the first line.
                let _ = writeln!(io::stdout(), "Accepted connection from {from}");
                let way = Way::Listen(RefCell::new(listener).into());
                return server.serve(&control, &way, first).map_err(|error| control.settle(error));
            }
            Err(why) => note(format_args!("dropped a connection from {from}: {:#}", control.settle(why))),
        }
    }
}

/// If the one port that ifaces may have is the server's own, that port carries the tests too.
fn spare_port(settings: Settings, port: u16) -> Result<Settings> {
    let is_taken = port.to_string().parse().ok() == Some(settings.get(&TCP_PORT_RANGE));
    Ok(if is_taken { TCP_PORT_RANGE.apply(settings, "any")? } else { settings })
}

/// Serves the `--local` client that started this process, and leaves it to report any failure.
pub(crate) fn serve_parent(options: &Options) -> Result<()> {
    peer::serve_parent(options, |control, settings| {
        let server =
            Server { settings, max_memory: usize::MAX, device: None, idle_peers: options.idle_peers };
        server.serve(control, &Way::Addresses, server.request(control, None)?)
    })
}

/// Serves rank 0 of this job, and leaves it to report any failure.
pub(crate) fn serve_rank(options: &Options, settings: Settings, control: Control) {
    let server =
        Server { settings, max_memory: usize::MAX, device: options.test.device.clone(), idle_peers: 0 };
    if let Err(error) =
        server.request(&control, None).and_then(|first| server.serve(&control, &Way::Addresses, first))
    {
        control.settle(error);
    }
}

impl Server {
    fn serve(&self, control: &Control, way: &Way, mut next: Option<Spec>) -> Result<()> {
        while let Some(spec) = next {
            work::follow(&spec, &self.settings, Partner { control, way })?;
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
