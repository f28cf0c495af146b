//! The side that follows: it runs whatever tests one client asks for, within its limits.

use std::cell::RefCell;
use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use uct::Settings;
use uct::settings::{Entry, TCP_PORT_RANGE};
use uct::ucs::settings::Size;

use crate::command::{Options, is_only_device};
use crate::control::{Aftermath, Control, Message, out_of_turn};
use crate::partner::{Partner, Way};
use crate::spec::{Family, Spec};
use crate::work::Site;
use crate::{host, note, peer, port, work};

struct Server {
    settings: Settings,
    max_memory: usize,
    /// Replaces the device that the client names.
    device: Option<String>,
    idle_peers: usize,
    /// Those that the threads of a test take in turn.
    cpus: Vec<usize>,
    /// Whether it has a user of its own to tell of failed tests.
    reports: bool,
}

/// Serves the first client whose first request is acceptable, and then ends.
pub(crate) fn listen(options: &Options) -> Result<()> {
    let (settings, device) = (uct_tag::settings::from_env()?, options.test.device.clone());
    let settings = spare_port(settings, options.port)?;
    let cpus = options.chosen_cpus();
    let server =
        Server { settings, max_memory: options.max_memory.0, device, idle_peers: 0, cpus, reports: true };
    options.cpus.iter().try_for_each(|cpus| host::pin(&cpus.0))?;

    let name = options.bind.as_deref().unwrap_or(if options.ipv6 { "::" } else { "0.0.0.0" });
    let mut listener = port::listen(name, options.port, &server.settings)?;
    writeln!(io::stdout(), "Waiting for connection on {}", listener.local_addr())?;

    loop {
        let ((control, _relay), from) = port::next_client(&mut listener, &server.settings)?;
        match server.first_request(&control) {
            Ok(first) => {
                // A script may have stopped reading after the first line.
                let _ = writeln!(io::stdout(), "Accepted connection from {from}");
                let way = Way::Listen(RefCell::new(listener).into());
                return server.serve(&control, &way, Some(first));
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
        let (cpus, idle_peers) = (options.chosen_cpus(), options.idle_peers);
        host::pin_to_first(&cpus)?;
        let server =
            Server { settings, max_memory: usize::MAX, device: None, idle_peers, cpus, reports: false };
        server.serve(control, &Way::Addresses, None)
    })
}

/// Serves rank 0 of this job, and leaves it to report any failure.
pub(crate) fn serve_rank(options: &Options, settings: Settings, control: Control, cpus: Vec<usize>) {
    let device = options.test.device.clone();
    let server = Server { settings, max_memory: usize::MAX, device, idle_peers: 0, cpus, reports: false };
    if let Err(error) = server.serve(&control, &Way::Addresses, None) {
        control.settle(error);
    }
}

impl Server {
    /// Runs tests until the client is done. One that fails keeps no other from running.
    fn serve(&self, control: &Control, way: &Way, mut first: Option<Spec>) -> Result<()> {
        // It is noted once another test follows, and is this program's own failure if none does.
        let mut failure = None;
        loop {
            let outcome = match first.take().map_or_else(|| request(control), |spec| Ok(Some(spec))) {
                Ok(Some(spec)) => {
                    failure.take().iter().for_each(|why| note(format_args!("a test could not run: {why:#}")));
                    self.follow(spec, Partner { control, way })
                }
                Ok(None) => return failure.map_or(Ok(()), Err),
                Err(error) => Err(error),
            };
            match outcome.map_err(|error| control.abandon(error)) {
                Ok(()) => {}
                Err(Aftermath { cause, is_connected: true }) => failure = self.reports.then_some(cause),
                Err(Aftermath { cause, .. }) => return Err(failure.unwrap_or(cause)),
            }
        }
    }

    fn follow(&self, mut spec: Spec, partner: Partner<'_>) -> Result<()> {
        self.admit(&spec)?;
        spec.device = self.device.clone().or(spec.device).filter(|it| !is_only_device(&spec.transport, it));
        spec.idle_peers = self.idle_peers;
        work::follow(&spec, Site { settings: &self.settings, cpus: &self.cpus }, partner)?;
        partner.control.send(&Message::Finished)
    }

    /// A caller becomes the server's one client only by asking for a test that it can run.
    fn first_request(&self, control: &Control) -> Result<Spec> {
        let Message::Run(spec) = control.receive(Some(port::FIRST_REQUEST))? else { bail!(out_of_turn()) };
        self.admit(&spec).map(|()| spec)
    }

    fn admit(&self, spec: &Spec) -> Result<()> {
        spec.check()?;
        ensure!(spec.test.family() != Family::Crowd, "{} needs --local", spec.test);
        ensure!(
            spec.memory() <= self.max_memory,
            "the test needs up to {} of memory, above the server's limit of {}; raise its --max-memory",
            host::mebibytes(spec.memory()),
            Size(self.max_memory)
        );
        host::check_memory(spec.memory())
    }
}

/// The client's next test, if it has one.
fn request(control: &Control) -> Result<Option<Spec>> {
    match control.receive(None)? {
        Message::Run(spec) => Ok(Some(spec)),
        Message::Bye => Ok(None),
        _ => Err(out_of_turn()),
    }
}
