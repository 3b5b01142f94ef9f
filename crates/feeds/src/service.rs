//! What each service wants in a request, how often it may be asked, and on what terms.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::PriceService::{self, Awattar, EnergyCharts, Entsoe};
use ureq::http::Uri;

const TOKEN_VARIABLE: &str = "ENTSOE_TOKEN";
const SERIES_PER_PAGE: u32 = 100;
const EIC_LENGTH: usize = 16;
const EIC_CODES: [(&str, &str); 12] = [
    ("AT", "10YAT-APG------L"),
    ("BE", "10YBE----------2"),
    ("CH", "10YCH-SWISSGRIDZ"),
    ("DE-LU", "10Y1001A1001A82H"),
    ("DK1", "10YDK-1--------W"),
    ("ES", "10YES-REE------0"),
    ("FI", "10YFI-1--------U"),
    ("FR", "10YFR-RTE------C"),
    ("NL", "10YNL----------L"),
    ("NO1", "10YNO-1--------2"),
    ("PL", "10YPL-AREA-----S"),
    ("SE3", "10Y1001A1001A46L"),
];
/// The zones whose prices Energy-Charts may pass on freely.
const OPEN_ZONES: [&str; 16] = [
    "AT", "BE", "CH", "CZ", "DE-LU", "DE-AT-LU", "DK1", "DK2", "FR", "HU", "IT-North", "NL", "NO2",
    "PL", "SE4", "SI",
];

/// It has no `Debug`, since it holds the token.
pub(crate) struct Service {
    source: PriceService,
    pub(crate) zone: String,
    base: String,
    pub(crate) is_loopback: bool,
    token: String,
}

impl Service {
    pub(crate) fn of(subscription: &Subscription) -> Result<Service> {
        let source = subscription.source;
        let zone = subscription.zone.trim();
        let is_plain = |text: &str| {
            !text.is_empty()
                && text
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        ensure!(
            is_plain(zone) && zone.len() <= 32,
            "{zone:?} is not a bidding zone like DE-LU"
        );
        let known = OPEN_ZONES
            .into_iter()
            .chain(EIC_CODES.map(|(name, _)| name))
            .find(|name| name.eq_ignore_ascii_case(zone));
        let zone = if zone.eq_ignore_ascii_case("DE") {
            "DE-LU"
        } else {
            known.unwrap_or(zone)
        };
        let own = match (source, zone) {
            (EnergyCharts, _) => "https://api.energy-charts.info",
            (Awattar, "DE-LU") => "https://api.awattar.de",
            (Awattar, "AT") => "https://api.awattar.at",
            (Awattar, _) => bail!("aWATTar has the zones DE-LU and AT, not {zone}"),
            (Entsoe, _) if eic_code(zone).len() == EIC_LENGTH => "https://web-api.tp.entsoe.eu",
            (Entsoe, _) => bail!(
                "give the EIC code of {zone}; the zones known by name are {}",
                EIC_CODES.map(|(name, _)| name).join(", ")
            ),
        };
        let base = subscription
            .url
            .as_deref()
            .unwrap_or(own)
            .trim_end_matches('/');
        let uri = base.parse::<Uri>().ok().filter(|uri| {
            matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none()
        });
        let uri = uri.context("the url is not like https://prices.example.org, without a query")?;
        let is_loopback = matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
        let token = match (source, &subscription.token_file) {
            (Entsoe, Some(file)) => std::fs::read_to_string(file)
                .with_context(|| format!("cannot read the token in {}", file.display()))?,
            (Entsoe, None) => std::env::var(TOKEN_VARIABLE).ok().with_context(|| {
                format!("ENTSO-E needs a token, in {TOKEN_VARIABLE} or in a token file")
            })?,
            _ => String::new(),
        };
        let token = token.trim_start_matches('\u{feff}').trim().to_owned();
        if source == Entsoe {
            ensure!(
                is_plain(&token),
                "the token is blank, or has other characters than letters, digits and dashes"
            );
            ensure!(
                is_loopback || uri.scheme_str() == Some("https"),
                "a token is sent only over https, or to this machine"
            );
        }
        Ok(Service {
            source,
            zone: zone.into(),
            base: base.into(),
            is_loopback,
            token,
        })
    }

    pub(crate) fn name(&self) -> &'static str {
        match self.source {
            EnergyCharts => "Energy-Charts",
            Awattar => "aWATTar",
            Entsoe => "ENTSO-E",
        }
    }

    pub(crate) fn title(&self) -> String {
        format!("{} ({})", self.name(), self.zone)
    }

    /// It may hold the token.
    pub(crate) fn url(&self, span: &Range<Time>, page: u32) -> String {
        let Service {
            base, zone, token, ..
        } = self;
        match self.source {
            // Its end is included.
            EnergyCharts => format!(
                "{base}/price?bzn={zone}&start={}&end={}",
                span.start.seconds(),
                span.end.seconds() - 1
            ),
            Awattar => format!(
                "{base}/v1/marketdata?start={}&end={}",
                span.start.milliseconds(),
                span.end.milliseconds()
            ),
            Entsoe => {
                let [start, end] = [span.start, span.end]
                    .map(|time| time.timestamp().strftime("%Y%m%d%H%M").to_string());
                let code = eic_code(zone);
                let offset = page * SERIES_PER_PAGE;
                // These two zones have a local auction too. Most others do not number their one.
                let coupled = if ["DE-LU", "AT"].map(eic_code).contains(&code) {
                    "&classificationSequence_AttributeInstanceComponent.position=1"
                } else {
                    ""
                };
                format!(
                    "{base}/api?securityToken={token}&documentType=A44&in_Domain={code}&out_Domain={code}&periodStart={start}\
                     &periodEnd={end}&contract_MarketAgreement.type=A01{coupled}&offset={offset}"
                )
            }
        }
    }

    pub(crate) fn has_token(&self) -> bool {
        !self.token.is_empty()
    }

    pub(crate) fn pages(&self) -> bool {
        self.source == Entsoe
    }

    /// Whether the status is its way to say that it has no such prices.
    pub(crate) fn means_no_prices(&self, status: u16) -> bool {
        self.source == EnergyCharts && status == 404
    }

    /// The most requests, and the time that they may be made in.
    pub(crate) fn rate_limit(&self) -> (usize, Duration) {
        match self.source {
            EnergyCharts => (2, Duration::MINUTE),
            Awattar => (100, Duration::DAY),
            Entsoe => (400, Duration::MINUTE),
        }
    }

    /// How long it turns a client away that asked too often.
    pub(crate) fn ban(&self) -> Duration {
        if self.source == Entsoe {
            Duration::MINUTE * 10
        } else {
            Duration::MINUTE
        }
    }

    /// `stated` is what a reply said.
    pub(crate) fn licence(&self, stated: Option<&str>) -> String {
        let known = match self.source {
            EnergyCharts if OPEN_ZONES.contains(&self.zone.as_str()) => {
                "CC BY 4.0, from Bundesnetzagentur | SMARD.de"
            }
            EnergyCharts => {
                "For private and internal use only, and so are results derived from them (see energy-charts.info)"
            }
            Awattar => {
                "EPEX SPOT's prices under aWATTar's terms of fair use, which may not allow republishing them"
            }
            Entsoe => {
                "The terms of the ENTSO-E Transparency Platform, which may not allow republishing them"
            }
        };
        stated
            .unwrap_or(known)
            .chars()
            .filter(|character| !character.is_control())
            .take(1000)
            .collect()
    }

    /// For anything that may echo a request.
    pub(crate) fn without_token(&self, text: &str) -> String {
        if self.has_token() {
            text.replace(&self.token, "(token)")
        } else {
            text.into()
        }
    }
}

fn eic_code(zone: &str) -> &str {
    EIC_CODES
        .iter()
        .find(|(name, _)| *name == zone)
        .map_or(zone, |(_, code)| code)
}

/// Which prices to get, and from where.
#[derive(Clone, Debug)]
pub struct Subscription {
    /// From whom.
    pub source: PriceService,
    /// The bidding zone, like `DE-LU`.
    pub zone: String,
    /// A mirror's address, in place of the service's own. The service's path is added to it.
    pub url: Option<String>,
    /// Holds ENTSO-E's token. Without it, the token is in the environment's `ENTSOE_TOKEN`.
    pub token_file: Option<PathBuf>,
}

impl Subscription {
    /// From the service's own address.
    pub fn new(source: PriceService, zone: &str) -> Subscription {
        Subscription {
            source,
            zone: zone.into(),
            url: None,
            token_file: None,
        }
    }
}
