//! Shows the transports and devices of this machine, or the settings.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;
use serde_json::{Value, json};
use uct::ucs::settings::{Entry, Size, Value as _};
use uct::{Attributes, Device, Features, Settings};

/// Shows each transport and device with its capabilities and limits, or why it is unusable.
#[derive(Parser)]
#[command(name = "uct-info", version, args_override_self = true)]
struct Options {
    /// List the devices (the default)
    #[arg(short, long)]
    devices: bool,
    /// List every setting with its default and help
    #[arg(short, long)]
    config: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

const CAPABILITIES: [(&str, Features); 8] = [
    ("reaches other processes", Features::INTER_PROCESS),
    ("reaches other hosts", Features::INTER_HOST),
    ("one-sided put and get", Features::ONE_SIDED_RMA),
    ("one-sided atomics", Features::ONE_SIDED_ATOMICS),
    ("atomics by the device", Features::DEVICE_ATOMICS),
    ("atomic with the CPU", Features::CPU_ATOMICS),
    ("trusts peers with memory", Features::TRUSTS_PEER),
    ("can die with a peer", Features::DIES_WITH_PEER),
];

fn main() -> ExitCode {
    uct_tools::run("uct-info", || {
        let options = Options::try_parse()?;
        uct_tools::warn_of_ucx_variables("uct-info");
        let settings = uct_tag::settings::from_env()?;
        let devices = (options.devices || !options.config).then(|| uct::devices(&settings));
        let schema = options.config.then(uct_tag::settings::schema);
        let text = if options.json {
            let mut all = json!({ "version": env!("CARGO_PKG_VERSION") });
            if let Some(devices) = devices {
                all["devices"] = devices.iter().map(device_json).collect();
            }
            if let Some(schema) = schema {
                all["settings"] = schema.iter().map(|&entry| setting_json(entry, &settings)).collect();
            }
            format!("{all:#}\n")
        } else {
            let devices = devices.iter().flatten().map(device_text);
            let schema = schema.iter().flatten().map(|&entry| setting_text(entry, &settings));
            devices.chain(schema).collect::<Vec<_>>().join("\n")
        };
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write the output"),
        }
    })
}

fn device_text(device: &Device) -> String {
    let rows = match &device.attributes {
        Ok(attributes) => attribute_rows(attributes),
        Err(error) => {
            let reason = ("unusable", format!("cannot {}: {}", error.operation(), error.cause()));
            [reason].into_iter().chain(error.remedy().map(|remedy| ("remedy", remedy.to_owned()))).collect()
        }
    };
    let rows = device.details.iter().chain(&rows);
    let rows: String = rows.map(|(label, value)| format!("  {label:<25}{value}\n")).collect();
    format!("transport {}, device {}\n{rows}", device.transport, device.name)
}

fn attribute_rows(attributes: &Attributes) -> Vec<(&'static str, String)> {
    let has = |feature| if attributes.features.contains(feature) { "yes" } else { "no" };
    let operations = ("operations", "active messages, put, get, 32- and 64-bit atomics".to_owned());
    let capabilities = CAPABILITIES.map(|(label, feature)| (label, has(feature).to_owned()));
    let limits = [
        ("longest message", Size(attributes.max_message).to_string()),
        ("spans in one call", attributes.max_spans.to_string()),
        ("pending per endpoint", attributes.max_pending.to_string()),
        ("reports a death within", attributes.failure_deadline.display()),
    ];
    [operations].into_iter().chain(capabilities).chain(limits).collect()
}

fn device_json(device: &Device) -> Value {
    let mut object = match &device.attributes {
        Ok(attributes) => json!({
            "features": attributes.features.iter_names().map(|(name, _)| name.to_lowercase()).collect::<Value>(),
            "max_message": attributes.max_message,
            "max_spans": attributes.max_spans,
            "max_pending": attributes.max_pending,
            "failure_deadline_s": attributes.failure_deadline.as_secs_f64(),
        }),
        Err(error) => json!({
            "reason": format!("cannot {}: {}", error.operation(), error.cause()),
            "remedy": error.remedy(),
        }),
    };
    object["transport"] = device.transport.into();
    object["device"] = device.name.as_str().into();
    object["details"] = device.details.iter().cloned().collect();
    object["usable"] = device.attributes.is_ok().into();
    object
}

fn setting_text(entry: &dyn Entry, settings: &Settings) -> String {
    format!(
        "# {}.\n# Takes {}.\n# Default: {}\n{}={}\n",
        entry.help().trim_end_matches('.'),
        entry.accepts(),
        entry.default_text(),
        entry.variable(),
        entry.current(settings),
    )
}

fn setting_json(entry: &dyn Entry, settings: &Settings) -> Value {
    json!({
        "name": entry.variable(),
        "value": entry.current(settings),
        "default": entry.default_text(),
        "accepts": entry.accepts(),
        "help": entry.help(),
    })
}
