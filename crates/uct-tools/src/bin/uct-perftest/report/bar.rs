//! The progress bar. A pass reports nothing while it runs, so the bar moves by the time that it should take.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

const STEPS_PER_TEST: u64 = 100;
const REDRAW: Duration = Duration::from_millis(200);

/// Shows only if standard error is a terminal.
pub(crate) struct Bar {
    bar: ProgressBar,
    news: Sender<News>,
}

enum News {
    Started,
    Seconds(f64),
}

impl Bar {
    pub(crate) fn new(tests: usize) -> Self {
        let style = ProgressStyle::with_template("{msg:24} {wide_bar} {percent:>3}% {elapsed}");
        let bar = ProgressBar::new(tests as u64 * STEPS_PER_TEST);
        bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        let (news, inbox) = channel();
        if !bar.is_hidden() {
            let bar = bar.clone();
            // Without its thread the bar stands still, and the tests run all the same.
            let _ = thread::Builder::new().spawn(move || animate(&bar, &inbox));
        }
        Self { bar, news }
    }

    pub(crate) fn start(&self, test: String) {
        self.bar.set_message(test);
        let _ = self.news.send(News::Started);
    }

    /// Says how long the rest of this test should take.
    pub(crate) fn expect(&self, seconds: f64) {
        let _ = self.news.send(News::Seconds(seconds));
    }

    /// Takes the bar off the screen while `print` runs.
    pub(crate) fn suspend<R>(&self, print: impl FnOnce() -> R) -> R {
        self.bar.suspend(print)
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn animate(bar: &ProgressBar, inbox: &Receiver<News>) {
    let (mut started, mut since, mut seconds) = (0_u64, Instant::now(), f64::INFINITY);
    loop {
        match inbox.recv_timeout(REDRAW) {
            Ok(News::Started) => (started, seconds) = (started + 1, f64::INFINITY),
            Ok(News::Seconds(expected)) => {
                (since, seconds) = (Instant::now(), expected);
                // The clock is about to start, so this is no time to draw.
                continue;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let part = (since.elapsed().as_secs_f64() / seconds).min(0.99);
        bar.set_position(((started.saturating_sub(1) as f64 + part) * STEPS_PER_TEST as f64) as u64);
    }
}
