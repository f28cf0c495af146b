//! Gives an engine a name of its own.

/// Declares `struct Name(Engine)` and implements [`Tx`](crate::Tx), [`Iface`](crate::Iface) and `AsFd` for it.
/// See [`transport`](crate::transport).
#[macro_export]
macro_rules! iface {
    ($(#[$meta:meta])* $vis:vis struct $name:ident;) => {
        $crate::iface! { $(#[$meta])* $vis struct $name; inline $crate::Loopback }
    };
    ($(#[$meta:meta])* $vis:vis struct $name:ident; inline $lane:ty) => {
        $(#[$meta])*
        #[derive(Debug)]
        $vis struct $name($crate::transport::Engine);

        impl From<$crate::transport::Engine> for $name {
            fn from(engine: $crate::transport::Engine) -> Self {
                Self(engine)
            }
        }

        impl $crate::Tx for $name {
            type Lane = $lane;

            #[inline(always)]
            fn core(&self) -> &$crate::transport::Core {
                self.0.core()
            }

            #[inline(always)]
            fn sender(&mut self) -> $crate::Sender<'_> {
                self.0.sender()
            }
        }

        impl $crate::Iface for $name {
            #[inline(always)]
            fn engine(&mut self) -> &mut $crate::transport::Engine {
                &mut self.0
            }
        }

        impl ::std::os::fd::AsFd for $name {
            fn as_fd(&self) -> ::std::os::fd::BorrowedFd<'_> {
                self.0.as_fd()
            }
        }
    };
}
