//! The flags of `ucx_perftest` for what this library always does, or does not have.

use std::ffi::OsString;

use anyhow::{Result, bail, ensure};
use clap::Args;

#[derive(Clone, Debug, Args)]
pub(super) struct Foreign {
    #[arg(short = 'm', hide = true)]
    memory: Option<String>,
    #[arg(short = 'a', hide = true)]
    accelerator: Option<String>,
    #[arg(short = 'L', hide = true)]
    level: Option<String>,
    #[arg(short = 'F', hide = true)]
    flow_window: Option<String>,
    #[arg(short = 'Y', hide = true)]
    channel: Option<String>,
    #[arg(short = 'K', hide = true)]
    mad_port: Option<String>,
    #[arg(short = 'g', long, hide = true)]
    daemon_local: Option<String>,
    #[arg(short = 'G', long, hide = true)]
    daemon_remote: Option<String>,
    /// With multi, measure the thread-safe iface of uct::threads [default: single]
    #[arg(short = 'M', value_name = "MODE", value_parser = ["single", "serialized", "multi"])]
    thread_mode: Option<String>,
    #[arg(short = 'A', hide = true)]
    async_mode: Option<String>,
    #[arg(short = 'e', hide = true, value_parser = ERROR_MODES)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "peer")]
    error_mode: Option<String>,
    #[arg(short = 'B', hide = true)]
    nonblocking: bool,
    /// Every iface can sleep.
    #[arg(short = 'I', hide = true)]
    wakeup: bool,
}

const ERROR_MODES: [&str; 3] = ["none", "peer", "failover"];

/// `getopt` joins an optional value to its flag, where `clap` wants an equals sign.
pub(super) fn respell(word: OsString) -> OsString {
    match word.to_str().and_then(|word| word.strip_prefix("-e")) {
        Some(mode) if ERROR_MODES.contains(&mode) => format!("-e={mode}").into(),
        _ => word,
    }
}

fn refuse(letter: char, value: Option<&str>, why: &str) -> Result<()> {
    let Some(value) = value else { return Ok(()) };
    bail!("ucx_perftest's -{letter} {value} has no meaning here: {why}")
}

impl Foreign {
    /// These flags, and those of `outer` that they leave open.
    pub(super) fn over(self, outer: Self) -> Self {
        Self {
            memory: self.memory.or(outer.memory),
            accelerator: self.accelerator.or(outer.accelerator),
            level: self.level.or(outer.level),
            flow_window: self.flow_window.or(outer.flow_window),
            channel: self.channel.or(outer.channel),
            mad_port: self.mad_port.or(outer.mad_port),
            daemon_local: self.daemon_local.or(outer.daemon_local),
            daemon_remote: self.daemon_remote.or(outer.daemon_remote),
            thread_mode: self.thread_mode.or(outer.thread_mode),
            async_mode: self.async_mode.or(outer.async_mode),
            error_mode: self.error_mode.or(outer.error_mode),
            nonblocking: self.nonblocking || outer.nonblocking,
            wakeup: self.wakeup || outer.wakeup,
        }
    }

    /// Refuses the other ways that UCX has to bring two sides together.
    pub(super) fn check_setup(&self) -> Result<()> {
        const NO_DAEMON: &str = "there is no daemon to hand operations to";
        refuse('K', self.mad_port.as_deref(), "tests are set up over TCP, so name the server's host")?;
        refuse('g', self.daemon_local.as_deref(), NO_DAEMON)?;
        refuse('G', self.daemon_remote.as_deref(), NO_DAEMON)
    }

    /// Refuses the flags that ask for another test than any here.
    pub(super) fn check(&self) -> Result<()> {
        const NO_GPU: &str = "only host memory is tested";
        self.check_setup()?;
        let memory = self.memory.as_deref().map(str::to_lowercase);
        ensure!(memory.as_deref() != Some(""), "-m takes host");
        refuse('m', memory.as_deref().filter(|&types| !["host", "host,host"].contains(&types)), NO_GPU)?;
        let for_gpus =
            [('a', &self.accelerator), ('L', &self.level), ('F', &self.flow_window), ('Y', &self.channel)];
        for_gpus.into_iter().try_for_each(|(letter, value)| refuse(letter, value.as_deref(), NO_GPU))
    }

    pub(super) fn is_multi(&self) -> bool {
        self.thread_mode.as_deref() == Some("multi")
    }

    /// The flags that were given and change nothing, each with the reason.
    pub(super) fn without_effect(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let flags = [
            (
                self.async_mode.is_some(),
                "-A",
                "no signal progresses an iface, and a thread does only with -M multi",
            ),
            (self.nonblocking, "-B", "all memory is touched and registered before the clock starts"),
            (self.error_mode.as_deref() == Some("none"), "-enone", "a peer's failure is always handled"),
        ];
        flags.into_iter().filter_map(|(is_given, flag, why)| is_given.then_some((flag, why)))
    }
}
