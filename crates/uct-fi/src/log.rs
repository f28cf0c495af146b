//! Sends the library's log to stderr, as `FI_LOG_LEVEL` and `FI_LOG_PROV` say.

use std::env;

use tracing::Level;

/// Warnings and errors are shown whatever the variables say, since an error number cannot tell the cause.
pub(crate) fn start() {
    let variable = |name| env::var(name).ok().map(|value| value.trim().to_ascii_lowercase());
    let level = match variable("FI_LOG_LEVEL").as_deref() {
        _ if variable("FI_LOG_PROV").is_some_and(|list| !includes_us(&list)) => Level::WARN,
        Some("trace" | "info") => Level::INFO,
        Some("debug") => Level::DEBUG,
        _ => Level::WARN,
    };
    // It fails only if the provider was loaded before.
    let _ = tracing_subscriber::fmt()
        .with_max_level(level)
        .without_time()
        .with_writer(std::io::stderr)
        .try_init();
}

fn includes_us(list: &str) -> bool {
    list.trim_start_matches('^').split(',').any(|name| name.trim() == "uct") != list.starts_with('^')
}
