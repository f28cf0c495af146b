//! The flags of `ucx_perftest` that have no meaning here.

use std::ffi::OsString;

use anyhow::{Result, bail};
use clap::{Arg, Parser};

use crate::note;

struct Flag {
    letter: char,
    takes_value: bool,
    verdict: Verdict,
    why: &'static str,
}

enum Verdict {
    /// The test is the same without it.
    Ignored,
    /// It asks for another test, unless its value is one of these.
    RefusedUnless(&'static [&'static str]),
}

const IGNORED: Verdict = Verdict::Ignored;
const REFUSED: Verdict = Verdict::RefusedUnless(&[]);
const NO_GPU: &str = "only host memory is tested";
const NO_UCP: &str = "it belongs to UCX's protocol layer";
const ONE_THREAD: &str = "each side has one thread";

const fn switch(letter: char, verdict: Verdict, why: &'static str) -> Flag {
    Flag { letter, takes_value: false, verdict, why }
}

const fn option(letter: char, verdict: Verdict, why: &'static str) -> Flag {
    Flag { letter, takes_value: true, verdict, why }
}

const FLAGS: &[Flag] = &[
    option('m', Verdict::RefusedUnless(&["host", "host,host"]), NO_GPU),
    option('a', REFUSED, NO_GPU),
    option('L', REFUSED, NO_GPU),
    option('F', REFUSED, NO_GPU),
    option('Y', REFUSED, NO_GPU),
    option('T', Verdict::RefusedUnless(&["1"]), ONE_THREAD),
    option('M', Verdict::RefusedUnless(&["single"]), ONE_THREAD),
    option('i', Verdict::RefusedUnless(&["0"]), "scatter-gather entries lie back to back"),
    option('K', REFUSED, "tests are set up over TCP"),
    option('g', REFUSED, NO_UCP),
    option('G', REFUSED, NO_UCP),
    option('r', REFUSED, NO_UCP),
    switch('C', REFUSED, NO_UCP),
    switch('U', REFUSED, NO_UCP),
    option('A', IGNORED, "there is no asynchronous progress"),
    switch('B', IGNORED, "all memory is touched before the test"),
    switch('e', IGNORED, "a peer's failure is always handled"),
    switch('I', IGNORED, "an iface can always sleep; see --wait"),
    switch('o', IGNORED, "the target of a one-sided test sleeps unless the transport needs it"),
    switch('q', IGNORED, "a failure always prints one line"),
    switch('X', IGNORED, "--json has the details"),
    switch('y', IGNORED, "the receiver always copies the payload"),
    switch('z', IGNORED, "zero-copy memory is always registered beforehand"),
];

/// Parses `words` as a `P`, and answers UCX's other flags with a warning or an error.
pub(super) fn parse<P: Parser>(words: impl Iterator<Item = OsString>) -> Result<P> {
    // The value of -e is optional, and so is joined to it.
    let has_mode = |word: &OsString| ["-enone", "-epeer", "-efailover"].iter().any(|joined| word == joined);
    let words = words.map(|word| if has_mode(&word) { "-e".into() } else { word });
    let command = P::command().args_override_self(true).args(FLAGS.iter().map(Flag::arg));
    let matches = command.try_get_matches_from(words)?;
    for flag in FLAGS {
        let Some(value) = matches.get_one::<String>(&flag.letter.to_string()) else { continue };
        let typed = format!("-{} {value}", flag.letter);
        let problem = format!("ucx_perftest's {} has no meaning here: {}", typed.trim_end(), flag.why);
        match flag.verdict {
            Verdict::Ignored => note(format_args!("{problem} (ignored)")),
            Verdict::RefusedUnless(usual) if usual.contains(&value.as_str()) => {}
            Verdict::RefusedUnless(_) => bail!(problem),
        }
    }
    Ok(P::from_arg_matches(&matches)?)
}

impl Flag {
    fn arg(&self) -> Arg {
        let arg = Arg::new(self.letter.to_string()).short(self.letter).hide(true);
        match self.letter {
            'g' => arg.long("daemon-local"),
            'G' => arg.long("daemon-remote"),
            _ if self.takes_value => arg,
            _ => arg.num_args(0).action(clap::ArgAction::Set).default_missing_value(""),
        }
    }
}
