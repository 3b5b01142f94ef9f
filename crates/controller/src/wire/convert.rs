//! Converts between the manager's plain types and the protocol's messages.
//!
//! A message says "none" with 0 or an empty string. That ends here.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_energy::{Duration, Emissions, Energy, Money, RunningBill, Speed, Time, Watts};

/// A plain type that a message has as a `W`.
pub(crate) trait Wire<W> {
    fn to_wire(&self) -> W;
    fn from_wire(wire: W) -> Self;
}

/// For a struct and a message with the same fields. Those after a semicolon have another name in
/// the message. It does not compile if a field of either is left out.
macro_rules! record {
    ($plain:ty = $message:ty { $($field:ident),* $(; $($own:ident = $theirs:ident),*)? }) => {
        impl Wire<$message> for $plain {
            fn to_wire(&self) -> $message {
                type Message = $message;
                Message {
                    $($field: self.$field.to_wire(),)*
                    $($($theirs: self.$own.to_wire(),)*)?
                }
            }

            fn from_wire(wire: $message) -> Self {
                Self {
                    $($field: Wire::from_wire(wire.$field),)*
                    $($($own: Wire::from_wire(wire.$theirs),)*)?
                }
            }
        }

        /// Where a message that is absent counts as an empty one.
        impl Wire<Option<$message>> for $plain {
            fn to_wire(&self) -> Option<$message> {
                Some(self.to_wire())
            }

            fn from_wire(wire: Option<$message>) -> Self {
                Wire::from_wire(wire.unwrap_or_default())
            }
        }
    };
}

/// For two enums with the same variants. An unknown number counts as the first.
macro_rules! choice {
    ($plain:ty = $message:ty { $($variant:ident),* }) => {
        impl Wire<i32> for $plain {
            fn to_wire(&self) -> i32 {
                match self {
                    $(Self::$variant => <$message>::$variant.into(),)*
                }
            }

            fn from_wire(wire: i32) -> Self {
                type Message = $message;
                match Message::try_from(wire).unwrap_or_default() {
                    $(Message::$variant => Self::$variant,)*
                }
            }
        }
    };
}

pub(super) use {choice, record};

macro_rules! scalars {
    ($($plain:ty = $wire:ty: $to:expr, $from:expr;)*) => {$(
        impl Wire<$wire> for $plain {
            fn to_wire(&self) -> $wire {
                let convert: fn($plain) -> $wire = $to;
                convert(*self)
            }

            fn from_wire(wire: $wire) -> $plain {
                $from(wire)
            }
        }
    )*};
}

scalars! {
    Time = i64: Time::milliseconds, Time::from_milliseconds;
    Duration = i64: Duration::milliseconds, Duration::from_milliseconds;
    Energy = f64: Energy::joules, Energy::from_joules;
    Emissions = f64: Emissions::grams, Emissions::from_grams;
    Money = f64: |money| money.0, Money;
    Watts = f64: |watts| watts.0, Watts;
    Speed = u32: u32::from, Speed::from;
}

/// One that cannot be read begins afresh, which loses only the peaks so far.
impl Wire<Vec<u8>> for RunningBill {
    fn to_wire(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("every key is text")
    }

    fn from_wire(wire: Vec<u8>) -> RunningBill {
        serde_json::from_slice(&wire).unwrap_or_default()
    }
}

macro_rules! unchanged {
    ($($plain:ty),*) => {$(
        impl Wire<$plain> for $plain {
            fn to_wire(&self) -> $plain {
                self.clone()
            }

            fn from_wire(wire: $plain) -> $plain {
                wire
            }
        }
    )*};
}

unchanged!(bool, i32, u32, u64, f64, String, Vec<u8>);
unchanged!(BTreeMap<String, u32>, BTreeMap<String, String>, BTreeMap<u32, String>);

/// For what is `None` where the message has its default.
macro_rules! absent_if_empty {
    ($($plain:ty = $wire:ty),*) => {$(
        impl Wire<$wire> for Option<$plain> {
            fn to_wire(&self) -> $wire {
                self.as_ref().map(Wire::to_wire).unwrap_or_default()
            }

            fn from_wire(wire: $wire) -> Self {
                (wire != <$wire>::default()).then(|| Wire::from_wire(wire))
            }
        }
    )*};
}

pub(super) use absent_if_empty;

absent_if_empty!(Time = i64, Duration = i64, u32 = u32, u64 = u64);
absent_if_empty!(String = String, Vec<u8> = Vec<u8>);

impl<T: Wire<W>, W> Wire<Option<W>> for Option<T> {
    fn to_wire(&self) -> Option<W> {
        self.as_ref().map(T::to_wire)
    }

    fn from_wire(wire: Option<W>) -> Self {
        wire.map(T::from_wire)
    }
}

impl<T: Wire<W>, W> Wire<W> for Box<T> {
    fn to_wire(&self) -> W {
        T::to_wire(self)
    }

    fn from_wire(wire: W) -> Self {
        T::from_wire(wire).into()
    }
}

impl<T: Wire<W>, W> Wire<Vec<W>> for Vec<T> {
    fn to_wire(&self) -> Vec<W> {
        self.iter().map(T::to_wire).collect()
    }

    fn from_wire(wire: Vec<W>) -> Self {
        wire.into_iter().map(T::from_wire).collect()
    }
}

impl<T: Wire<W> + Ord, W> Wire<Vec<W>> for BTreeSet<T> {
    fn to_wire(&self) -> Vec<W> {
        self.iter().map(T::to_wire).collect()
    }

    fn from_wire(wire: Vec<W>) -> Self {
        wire.into_iter().map(T::from_wire).collect()
    }
}
