//! The settings that every transport reads, and those of each transport in this build.
//!
//! A setting is chosen in code, or by the variable of its name with `UCT_` in front. [`open`](crate::open)
//! and [`settings_from_env`](crate::settings_from_env) read those variables; nothing else does.
//!
//! ```
//! use uct::settings::{KEEP_MAX, NET_DEVICES, Size};
//!
//! // What the environment says, with two settings overridden.
//! let settings = uct::settings_from_env()?.with(&KEEP_MAX, Size(16 << 20))?;
//! let settings = settings.with(&NET_DEVICES, "^docker0".parse()?)?;
//! assert_eq!(settings.get(&KEEP_MAX), "16 MiB".parse()?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use ucs::settings::{Count, Entry, ParseError, Setting, SettingError, Size};
pub use uct_core::settings::*;

#[allow(unused_imports, unreachable_pub, reason = "a build may have no transport with settings")]
pub use crate::builtin::settings::*;
pub use crate::tls::{TLS, TransportList};

/// Hides each crate's list of its own settings. The whole list is [`schema`](crate::schema).
#[allow(dead_code, hidden_glob_reexports)]
const ALL: () = ();
