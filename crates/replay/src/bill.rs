//! Opens the books that a run, or what really ran, is entered in.

use ebbtide_energy::{Bookkeeper, Time};
use ebbtide_formats::ClusterFile;

use crate::{Carbon, Pricing};

/// What electricity costs and emits.
#[derive(Clone, Copy)]
pub(crate) struct Bill<'a> {
    pub(crate) pricing: Option<&'a Pricing>,
    pub(crate) carbon: Option<&'a Carbon>,
}

impl<'a> Bill<'a> {
    pub(crate) fn open_books(self, site: &'a ClusterFile, start: Time) -> Bookkeeper<'a> {
        let tariff = self.pricing.map(Pricing::tariff);
        Bookkeeper::new(
            tariff,
            &site.rates,
            self.carbon.map(Carbon::intensity),
            start,
        )
    }
}
