//! The settings of tagged messaging.

use uct::settings::{Count, Entry, Setting, Size};
use uct::{Settings, SetupError};

/// The longest message that is sent before its receive is known to be posted.
pub static TAG_EAGER_MAX: Setting<Size> = Setting::new(
    "TAG_EAGER_MAX",
    "16k",
    "Longest tagged message that is sent at once, if the transport's messages are that long",
)
.range("0", "1M");

/// What one peer's unexpected messages may take here.
pub static TAG_EAGER_CREDIT: Setting<Size> = Setting::new(
    "TAG_EAGER_CREDIT",
    "1M",
    "Memory for one peer's unexpected tagged messages; past it, the peer sends only their headers",
)
.range("0", "1G");

/// How many headers of one peer may wait here.
pub static TAG_MAX_HEADERS: Setting<Count> = Setting::new(
    "TAG_MAX_HEADERS",
    "4096",
    "Most headers of one peer's tagged messages that wait for a receive; past it, its sends would block",
)
.range("1", "16e6");

/// The length from which a message moves by get and put.
pub static TAG_RMA_FROM: Setting<Option<Size>> = Setting::new(
    "TAG_RMA_FROM",
    "auto",
    "Length from which a tagged message moves by get and put, and not as a stream of messages; inf for never",
);

/// The most receives that are posted at once.
pub static TAG_MAX_POSTED: Setting<Count> =
    Setting::new("TAG_MAX_POSTED", "16e6", "Most tagged receives that are posted at once").range("1", "1e9");

static OWN: &[&dyn Entry] =
    &[&TAG_EAGER_MAX, &TAG_EAGER_CREDIT, &TAG_MAX_HEADERS, &TAG_RMA_FROM, &TAG_MAX_POSTED];

/// Every setting of [`uct::schema`], and these.
pub fn schema() -> Vec<&'static dyn Entry> {
    [&uct::schema(), OWN].concat()
}

/// As [`uct::settings_from_env`], and it knows these settings too.
///
/// # Errors
/// If a value is malformed or out of range.
pub fn from_env() -> Result<Settings, SetupError> {
    uct::settings_from_env_with(OWN)
}
