//! This machine's CPUs and memory.

use std::fs;

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use uct::ucs::settings::Size;

pub(crate) fn allowed_cpus() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None).context("cannot read the CPU affinity")?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect())
}

/// Confines this thread to `cpus`, each below [`CpuSet::MAX_CPU`].
pub(crate) fn pin(cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    // The kernel drops CPUs that it cannot give, and objects only if none is left.
    let granted = if sched_setaffinity(None, &set).is_ok() { allowed_cpus()? } else { Vec::new() };
    match cpus.iter().find(|cpu| !granted.contains(cpu)) {
        Some(cpu) => anyhow::bail!("CPU {cpu} (-c) is not available to this process"),
        None => Ok(()),
    }
}

/// Confines this thread to the first of `cpus`, if there is one.
pub(crate) fn pin_to_first(cpus: &[usize]) -> Result<()> {
    cpus.first().map_or(Ok(()), |&cpu| pin(&[cpu]))
}

/// Runs `work` on `cpu` if there is one, so that the threads which it starts stay there.
pub(crate) fn while_pinned<T>(cpu: Option<usize>, work: impl FnOnce() -> T) -> Result<T> {
    let before = allowed_cpus()?;
    pin_to_first(cpu.as_slice())?;
    let outcome = work();
    pin(&before).map(|()| outcome)
}

/// Deals `cpus` to the client and its peer in turn. They share a single one.
pub(crate) fn deal(cpus: &[usize]) -> [Vec<usize>; 2] {
    [0, usize::from(cpus.len() > 1)].map(|first| cpus.iter().copied().skip(first).step_by(2).collect())
}

/// Names the one CPU that this thread can run on, so that two sides can tell that they share it.
pub(crate) fn only_cpu() -> Option<String> {
    let [cpu] = allowed_cpus().ok()?[..] else { return None };
    let machine = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Some(format!("{}/{cpu}", machine.trim()))
}

/// Refuses a test that would only end in the kernel's out-of-memory killer.
pub(crate) fn check_memory(needed: usize) -> Result<()> {
    if let Some(available) = available_memory() {
        ensure!(
            needed <= available,
            "the test needs up to {} of memory, but only {} is available",
            mebibytes(needed),
            mebibytes(available)
        );
    }
    Ok(())
}

pub(crate) fn mebibytes(bytes: usize) -> Size {
    Size(bytes.div_ceil(1 << 20).saturating_mul(1 << 20))
}

fn available_memory() -> Option<usize> {
    let read = |path| fs::read_to_string(path).ok();
    let system =
        read("/proc/meminfo")?.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.parse().ok());
    let container = read("/sys/fs/cgroup/memory.max").and_then(|limit| limit.parse().ok());
    system.into_iter().chain(container).map(|Size(bytes)| bytes).min()
}
