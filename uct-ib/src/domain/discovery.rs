//! The ports of this machine, as the devices of a transport.

use uct_core::{Device, Settings, Transport};

use crate::rcache::probe_monitor;
use crate::settings::RCACHE_MONITOR;
use crate::verbs::{Pd, Port, windows_work};

/// Every port, with the default one first, and what was chosen for each.
pub(crate) fn devices<T: Transport>(settings: &Settings) -> Vec<Device> {
    let describe = |(index, (name, port)): (usize, (String, Result<Port, _>))| match port {
        Ok(port) => {
            let mut device = Device::probe::<T>(&name, settings);
            device.details.push(("default", if index == 0 { "yes" } else { "no" }.to_owned()));
            device.details.extend(port.details());
            let windows = Pd::open(&port).and_then(|pd| windows_work(&pd));
            device
                .details
                .extend(windows.map(|work| ("memory windows", if work { "yes" } else { "no" }.to_owned())));
            device.details.push(("unmap monitor", monitor(settings)));
            device
        }
        Err(why) => Device::unusable::<T>(&name, why),
    };
    Port::all(settings).into_iter().enumerate().map(describe).collect()
}

fn monitor(settings: &Settings) -> String {
    match probe_monitor() {
        Ok(()) if settings.get(&RCACHE_MONITOR) => "on".to_owned(),
        Ok(()) => "off; UCT_RCACHE_MONITOR turns it on".to_owned(),
        Err(why) => format!("unavailable: {why}"),
    }
}
