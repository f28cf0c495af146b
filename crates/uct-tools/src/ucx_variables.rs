//! Warnings about UCX's variables, which nothing here reads.

use std::collections::BTreeSet;
use std::env;

use super::note;

/// UCX's settings that have another name here, without their prefixes.
const RENAMED: &[(&str, &str)] = &[
    ("ALLOC_PRIO", "ALLOC_METHODS"),
    ("ATOMIC_MODE", "IB_DEVICE_ATOMICS"),
    ("IB_MAX_NUM_EPS", "MAX_ENDPOINTS"),
    ("IB_PATH_MTU", "IB_MTU"),
    ("IB_RX_MAX_BUFS", "RC_MAX_RECEIVE_BUFFERS"),
    ("IB_RX_QUEUE_LEN", "RC_RECEIVE_BUFFERS"),
    ("IB_SL", "IB_SERVICE_LEVEL"),
    ("IB_TX_MAX_BUFS", "RC_SEND_BUFFERS"),
    ("KEEPALIVE_INTERVAL", "KEEPALIVE_TIMEOUT"),
    ("MAX_EAGER_LANES", "MAX_RAILS"),
    ("MAX_EAGER_RAILS", "MAX_RAILS"),
    ("MAX_RMA_LANES", "MAX_RAILS"),
    ("MAX_RMA_RAILS", "MAX_RAILS"),
    ("MAX_RNDV_LANES", "MAX_RAILS"),
    ("MAX_RNDV_RAILS", "MAX_RAILS"),
    ("MEM_EVENTS", "RCACHE_MONITOR"),
    ("MM_FIFO_SIZE", "RING_MAX"),
    ("NT_BUFFER_TRANSFER_MIN", "STREAM_FROM"),
    ("POSIX_FIFO_SIZE", "RING_MAX"),
    ("POSIX_MAX_NUM_EPS", "MAX_ENDPOINTS"),
    ("RCACHE_ENABLE", "RCACHE_LEAVE_PINNED"),
    ("RCACHE_MAX_REGIONS", "RCACHE_MAX_ENTRIES"),
    ("RCACHE_MAX_SIZE", "RCACHE_MAX_BYTES"),
    ("RNDV_THRESH", "TAG_EAGER_MAX"),
    ("SYSV_FIFO_SIZE", "RING_MAX"),
    ("SYSV_MAX_NUM_EPS", "MAX_ENDPOINTS"),
    ("TCP_KEEPCNT", "KEEPALIVE_TIMEOUT"),
    ("TCP_KEEPIDLE", "KEEPALIVE_TIMEOUT"),
    ("TCP_KEEPINTVL", "KEEPALIVE_TIMEOUT"),
    ("TCP_MAX_NUM_EPS", "MAX_ENDPOINTS"),
    ("TCP_USER_TIMEOUT", "KEEPALIVE_TIMEOUT"),
];

/// UCX takes a setting of its verbs transports under any of these.
const VERBS_PREFIXES: [&str; 3] = ["RC_VERBS_", "RC_MLX5_", "RC_"];

/// Names the counterpart of each `UCX_*` variable that has one, unless that is set as well.
pub fn warn_of_ucx_variables(program: &str) {
    let set = BTreeSet::from_iter(env::vars_os().filter_map(|(name, _)| name.into_string().ok()));
    for theirs in &set {
        if let Some(ours) = counterpart(theirs).filter(|ours| !set.contains(ours)) {
            note(program, format_args!("warning: {theirs} has no effect here; its counterpart is {ours}"));
        }
    }
}

fn counterpart(variable: &str) -> Option<String> {
    let name = variable.strip_prefix("UCX_")?;
    let for_verbs = VERBS_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix));
    let name = for_verbs.map_or_else(|| name.to_owned(), |rest| format!("IB_{rest}"));
    let renamed = RENAMED.iter().find(|(theirs, _)| *theirs == name);
    let ours = format!("UCT_{}", renamed.map_or(name.as_str(), |(_, ours)| ours));
    uct::schema().iter().any(|entry| entry.variable() == ours).then_some(ours)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_counterpart_is_a_setting() {
        for (theirs, ours) in RENAMED {
            assert_eq!(counterpart(&format!("UCX_{theirs}")), Some(format!("UCT_{ours}")));
        }
        assert_eq!(counterpart("UCX_MAX_RMA_LANES").as_deref(), Some("UCT_MAX_RAILS"));
        assert_eq!(counterpart("UCX_RC_MAX_NUM_EPS").as_deref(), Some("UCT_MAX_ENDPOINTS"));
        assert_eq!(counterpart("UCX_RC_MLX5_SL").as_deref(), Some("UCT_IB_SERVICE_LEVEL"));
        assert_eq!(counterpart("UCX_RC_VERBS_PKEY").as_deref(), Some("UCT_IB_PKEY"));
        assert_eq!([counterpart("UCX_LOG_LEVEL"), counterpart("UCT_TLS")], [None, None]);
    }
}
