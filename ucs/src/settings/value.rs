//! The types that a setting can have, other than numbers.

use std::fmt::Debug;

use super::ParseError;
use super::error::excerpt;

/// A type that a [`Setting`](super::Setting) can have.
pub trait Value: Clone + Debug + Send + Sync + 'static {
    /// Reads a value as people type it: words and units in any letter case, with stray spaces.
    ///
    /// # Errors
    /// The text is malformed, ambiguous or too large.
    fn parse(text: &str) -> Result<Self, ParseError>;

    /// Text that [`parse`](Self::parse) reads back as this value.
    fn display(&self) -> String;

    /// A short description of the accepted forms.
    fn accepts() -> String;
}

/// A [`Value`] that can be given a [range](super::Setting::range).
pub trait Ordered: Value + PartialOrd {
    /// Whether the range from `min` to `max`, both included, allows this value.
    fn within(&self, min: &Self, max: &Self) -> bool {
        min <= self && self <= max
    }
}

impl Value for bool {
    fn parse(text: &str) -> Result<Self, ParseError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "y" | "yes" | "on" | "1" | "true" | "enable" | "enabled" => Ok(true),
            "n" | "no" | "off" | "0" | "false" | "disable" | "disabled" => Ok(false),
            _ => Err(ParseError::new("it is neither yes nor no")),
        }
    }

    fn display(&self) -> String {
        if *self { "yes" } else { "no" }.to_owned()
    }

    fn accepts() -> String {
        "yes or no (y/n, on/off, 1/0, true/false)".to_owned()
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, ParseError> {
        Ok(text.trim().to_owned())
    }

    fn display(&self) -> String {
        self.clone()
    }

    fn accepts() -> String {
        "text".to_owned()
    }
}

/// `auto` is `None`.
impl<T: Value> Value for Option<T> {
    fn parse(text: &str) -> Result<Self, ParseError> {
        if text.trim().eq_ignore_ascii_case("auto") { Ok(None) } else { T::parse(text).map(Some) }
    }

    fn display(&self) -> String {
        self.as_ref().map_or_else(|| "auto".to_owned(), T::display)
    }

    fn accepts() -> String {
        format!("auto, or {}", T::accepts())
    }
}

/// `auto` is within every range.
impl<T: Ordered> Ordered for Option<T> {
    fn within(&self, min: &Self, max: &Self) -> bool {
        match (self, min, max) {
            (Some(value), Some(min), Some(max)) => value.within(min, max),
            _ => true,
        }
    }
}

/// A list with commas between its items. Blank items are passed over.
impl<T: Value> Value for Vec<T> {
    fn parse(text: &str) -> Result<Self, ParseError> {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        let parse =
            |item| T::parse(item).map_err(|why| ParseError::new(format!("in {:?}, {why}", excerpt(item))));
        let list: Self = items.map(parse).collect::<Result<_, _>>()?;
        if list.is_empty() && text.contains(',') {
            return Err(ParseError::new("the list has commas but no item"));
        }
        Ok(list)
    }

    fn display(&self) -> String {
        self.iter().map(T::display).collect::<Vec<_>>().join(",")
    }

    fn accepts() -> String {
        format!("a comma-separated list, each {}", T::accepts())
    }
}

/// Declares an enum whose variants are words, as a [`Value`] with `Display` and `FromStr`.
///
/// The enum derives `Clone`, `Copy`, `Debug`, `PartialEq`, `Eq` and `Hash`.
///
/// ```
/// ucs::word_enum! {
///     /// How to wait for a message.
///     pub enum Wait {
///         /// Block in the kernel.
///         Sleep = "sleep",
///         /// Poll without pause.
///         Spin = "spin",
///     }
/// }
/// assert_eq!(" SPIN".parse(), Ok(Wait::Spin));
/// assert_eq!(Wait::Sleep.to_string(), "sleep");
/// ```
#[macro_export]
macro_rules! word_enum {
    ($(#[$meta:meta])* $vis:vis enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal),+ $(,)?
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        $vis enum $name {
            $($(#[$variant_meta])* $variant),+
        }

        impl $crate::settings::Value for $name {
            fn parse(text: &str) -> ::std::result::Result<Self, $crate::settings::ParseError> {
                $(if text.trim().eq_ignore_ascii_case($word) {
                    return Ok(Self::$variant);
                })+
                let words = <Self as $crate::settings::Value>::accepts();
                Err($crate::settings::ParseError::new(format!("it is not {words}")))
            }

            fn display(&self) -> String {
                self.to_string()
            }

            fn accepts() -> String {
                format!("one of {}", [$($word),+].join(", "))
            }
        }

        impl ::std::fmt::Display for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }

        impl ::std::str::FromStr for $name {
            type Err = $crate::settings::ParseError;

            fn from_str(text: &str) -> ::std::result::Result<Self, $crate::settings::ParseError> {
                <Self as $crate::settings::Value>::parse(text)
            }
        }
    };
}
