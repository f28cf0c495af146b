//! Compile-time variants of each loop, so that the plain ones pay nothing for options that are off.

use crate::spec::Layout;

pub(super) trait Mode {
    /// The layout of a plain loop. Without one, the loop looks at every option as it runs.
    const LAYOUT: Option<Layout>;
    const PLAIN: bool = Self::LAYOUT.is_some();
}

pub(super) struct Short;
pub(super) struct Bcopy;
pub(super) struct Zcopy;
pub(super) struct General;

impl Mode for Short {
    const LAYOUT: Option<Layout> = Some(Layout::Short);
}

impl Mode for Bcopy {
    const LAYOUT: Option<Layout> = Some(Layout::Bcopy);
}

impl Mode for Zcopy {
    const LAYOUT: Option<Layout> = Some(Layout::Zcopy);
}

impl Mode for General {
    const LAYOUT: Option<Layout> = None;
}
