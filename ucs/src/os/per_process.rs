//! Process-wide state that the child of a `fork` does not inherit.

use once_cell::race::OnceBox;

use super::Process;

/// A static of which each process has its own value. A lock in it can therefore not be held by a thread that the
/// child of a fork lacks. The parent's value is leaked in the child.
///
/// ```
/// use std::sync::Mutex;
/// use ucs::os::PerProcess;
///
/// static NAMES: PerProcess<Mutex<Vec<String>>> = PerProcess::new();
/// NAMES.get().lock().unwrap().push("first".to_owned());
/// assert_eq!(NAMES.get().lock().unwrap().len(), 1);
/// ```
#[derive(Debug, Default)]
pub struct PerProcess<T>(OnceBox<(Process, T, PerProcess<T>)>);

impl<T: Default> PerProcess<T> {
    /// No value is made before the first [`get`](Self::get).
    pub const fn new() -> Self {
        Self(OnceBox::new())
    }

    /// The value of this process.
    pub fn get(&self) -> &T {
        let (owner, value, child) =
            self.0.get_or_init(|| Box::new((Process::current(), T::default(), Self::new())));
        if owner.is_current() { value } else { child.get() }
    }
}
