//! Real requests to a server on loopback, on a clock that waits for nobody.

mod server;

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use ebbtide_formats::PriceService::{self, Awattar, EnergyCharts, Entsoe};
use tempfile::TempDir;

use crate::*;
use server::{Server, energy_charts, parameter, reply};

const TOKEN: &str = "0a1b2c3d-secret";

impl Clock for Arc<Mutex<Time>> {
    fn now(&self) -> Time {
        *self.lock().unwrap()
    }

    fn sleep(&self, duration: Duration) {
        *self.lock().unwrap() = self.now() + duration;
    }
}

struct Rig {
    server: Server,
    subscription: Subscription,
    cache: TempDir,
    clock: Arc<Mutex<Time>>,
    notes: RefCell<String>,
}

/// 10:00 in Brussels.
fn start() -> Time {
    midnight("2025-06-10".parse().unwrap()) + Duration::HOUR * 10
}

impl Rig {
    fn new(source: PriceService, answer: impl Fn(usize, &str) -> String + Send + 'static) -> Rig {
        let server = Server::new(answer);
        let cache = TempDir::new().unwrap();
        let mut subscription = Subscription::new(source, "de");
        std::fs::write(cache.path().join("token"), format!("{TOKEN}\n")).unwrap();
        subscription.url = Some(server.url.clone());
        subscription.token_file = Some(cache.path().join("token"));
        Rig {
            server,
            subscription,
            cache,
            clock: Arc::new(start().into()),
            notes: RefCell::default(),
        }
    }

    /// A new one each time, as in another run of the command.
    fn fetcher(&self) -> Fetcher {
        Fetcher::with_clock(
            &self.subscription,
            self.cache.path(),
            Box::new(self.clock.clone()),
        )
        .unwrap()
    }

    fn fetch(&self, first: &str, last: &str) -> Result<Fetched, String> {
        let tell = |note: &str| self.notes.borrow_mut().push_str(note);
        self.fetcher()
            .fetch(first.parse().unwrap(), last.parse().unwrap(), &tell)
            .map_err(|error| format!("{error:#}"))
    }

    fn seconds_waited(&self) -> i64 {
        (self.clock.now() - start()).seconds()
    }
}

fn awattar(hours: impl Iterator<Item = i64>, unit: &str) -> String {
    let entry = |start: i64| {
        format!(
            r#"{{"start_timestamp": {start}, "end_timestamp": {}, "marketprice": -1, "unit": "{unit}"}}"#,
            start + 3_600_000
        )
    };
    reply(
        "200 OK",
        &format!(
            r#"{{"data": [{}]}}"#,
            hours.map(entry).collect::<Vec<_>>().join(",")
        ),
    )
}

fn asked_hours(target: &str) -> impl Iterator<Item = i64> {
    (parameter(target, "start")..parameter(target, "end")).step_by(3_600_000)
}

fn entsoe(first: Date, days: Range<i64>) -> String {
    let series = |day: i64| {
        let [start, end] = [day, day + 1].map(|day| midnight(after(first, day as i32)));
        format!(
            "<TimeSeries><currency_Unit.name>EUR</currency_Unit.name><curveType>A03</curveType><Period><start>{start}</start>\
             <end>{end}</end><resolution>PT60M</resolution><Point><position>1</position><price.amount>{day}</price.amount></Point></Period></TimeSeries>"
        )
    };
    reply(
        "200 OK",
        &format!(
            "<Publication_MarketDocument>{}</Publication_MarketDocument>",
            days.map(series).collect::<String>()
        ),
    )
}

fn acknowledgement(status: &str, reason: &str) -> String {
    reply(
        status,
        &format!(
            "<Acknowledgement_MarketDocument><Reason><code>999</code><text>{reason}</text></Reason></Acknowledgement_MarketDocument>"
        ),
    )
}

#[test]
fn days_are_the_markets_and_only_what_the_cache_lacks_is_asked_for() {
    let rig = Rig::new(EnergyCharts, |_, target| energy_charts(target, |_| 7));
    assert_eq!(rig.fetch("2024-10-27", "2024-10-27").unwrap().count(), 25);
    let again = rig.fetch("2024-10-27", "2024-10-27").unwrap();
    assert_eq!(
        (again.count(), again.requests, again.licence.as_str()),
        (25, 0, "Test terms")
    );
    assert_eq!(rig.fetch("2024-10-27", "2024-10-28").unwrap().count(), 49);
    assert_eq!(
        rig.server.requests(),
        [
            "/price?bzn=DE-LU&start=1729980000&end=1730069999",
            "/price?bzn=DE-LU&start=1730070000&end=1730156399"
        ]
    );
}

#[test]
fn a_long_range_goes_by_years_and_the_rate_limit_holds_across_runs() {
    let rig = Rig::new(EnergyCharts, |_, target| energy_charts(target, |_| 7));
    let fetched = rig.fetch("2021-01-01", "2022-12-31").unwrap();
    assert_eq!(
        (fetched.count(), fetched.requests, rig.seconds_waited()),
        (2 * 8760, 2, 0)
    );
    rig.fetch("2023-01-01", "2023-01-01").unwrap();
    assert!(
        (60..70).contains(&rig.seconds_waited())
            && rig.notes.borrow().contains("allows 2 requests")
    );
}

#[test]
fn a_days_allowance_is_never_overdrawn() {
    let rig = Rig::new(Awattar, |_, _| awattar(0..0, ""));
    let outcomes: Vec<_> = (0..101)
        .map(|_| {
            rig.fetch("2024-01-01", "2024-01-01")
                .map(|fetched| fetched.count())
        })
        .collect();
    assert_eq!((&outcomes[99], rig.server.requests().len()), (&Ok(0), 100));
    assert!(outcomes[100].as_ref().unwrap_err().contains("used up"));
}

#[test]
fn entsoe_is_paged_until_the_range_is_whole() {
    let first = "2023-01-01".parse().unwrap();
    let rig = Rig::new(Entsoe, move |_, target| {
        entsoe(
            first,
            parameter(target, "offset")..(parameter(target, "offset") + 100).min(365),
        )
    });
    assert_eq!(rig.fetch("2023-01-01", "2023-12-31").unwrap().count(), 8760);
    let requests = rig.server.requests();
    assert_eq!(
        requests
            .iter()
            .map(|target| parameter(target, "offset"))
            .collect::<Vec<_>>(),
        [0, 100, 200, 300]
    );
    assert!(requests[3].contains("out_Domain=10Y1001A1001A82H&periodStart=202212312300&periodEnd=202312312300&contract_MarketAgreement.type=A01"));
}

#[test]
fn when_entsoes_pages_run_out_the_missing_days_are_asked_for_by_themselves() {
    let first = "2023-01-01".parse().unwrap();
    let rig = Rig::new(Entsoe, move |number, _| {
        entsoe(first, [0..3, 0..0, 3..10][number].clone())
    });
    assert_eq!(rig.fetch("2023-01-01", "2023-01-10").unwrap().count(), 240);
    assert!(rig.server.requests()[2].contains("periodStart=202301032300"));
}

#[test]
fn a_short_reply_is_followed_up_and_what_never_comes_is_named() {
    let rig = Rig::new(Awattar, |number, target| {
        awattar(
            asked_hours(target).take(if number < 2 { 48 } else { 0 }),
            "Eur/MWh",
        )
    });
    let fetched = rig.fetch("2024-01-01", "2024-01-05").unwrap();
    assert_eq!((fetched.count(), fetched.requests), (96, 3));
    assert_eq!(
        fetched.shortfall().unwrap(),
        "aWATTar (DE-LU) has no prices from 2024-01-04T23:00:00Z to 2024-01-05T23:00:00Z"
    );
}

#[test]
fn each_services_way_to_say_that_it_has_nothing_is_no_failure() {
    for (source, answer) in [
        (EnergyCharts, reply("404 Not Found", "no content available")),
        (
            EnergyCharts,
            reply("200 OK", r#"{"unix_seconds": [], "price": []}"#),
        ),
        (
            EnergyCharts,
            reply("200 OK", r#"{"unix_seconds": null, "price": null}"#),
        ),
        (Awattar, reply("200 OK", "")),
        (
            Entsoe,
            acknowledgement("200 OK", "No matching data found for Data item"),
        ),
    ] {
        let fetched = Rig::new(source, move |_, _| answer.clone())
            .fetch("2025-06-10", "2025-06-20")
            .unwrap();
        let tomorrow = start() + Duration::HOUR * 14;
        assert_eq!(
            (
                fetched.count(),
                fetched.requests,
                fetched.missing[0].end,
                fetched.unpublished
            ),
            (0, 1, tomorrow, Some(tomorrow))
        );
    }
}

#[test]
fn passing_failures_are_retried_with_backoff_or_as_the_service_asks() {
    let rig = Rig::new(Awattar, |number, target| match number {
        0 => reply("500 Oops", ""),
        1 => awattar(asked_hours(target), "Eur/MWh")[..300].into(),
        2 => reply("200 OK", "<html>Maintenance</html>"),
        3 => reply("429 Slow\r\nRetry-After: 30", ""),
        _ => awattar(asked_hours(target), "Eur/MWh"),
    });
    assert_eq!(
        (
            rig.fetch("2024-01-01", "2024-01-01").unwrap().count(),
            rig.seconds_waited()
        ),
        (24, 1 + 2 + 4 + 30)
    );
}

#[test]
fn entsoes_ban_is_sat_out() {
    let first = "2024-01-01".parse().unwrap();
    let rig = Rig::new(Entsoe, move |number, _| {
        if number == 0 {
            reply("429 Slow", "")
        } else {
            entsoe(first, 0..1)
        }
    });
    assert_eq!(
        (
            rig.fetch("2024-01-01", "2024-01-01").unwrap().count(),
            rig.seconds_waited()
        ),
        (24, 600)
    );
}

#[test]
fn a_failure_is_named_and_never_shows_the_token() {
    type Answer = fn(usize, &str) -> String;
    let cases: [(Answer, &str, usize); 9] = [
        (
            |_, _| reply("200 OK", r#"{"detail": "bad zone"}"#),
            "`detail: bad zone`",
            1,
        ),
        (
            |_, _| reply("503 Busy\r\nRetry-After: Tue, 10 Jun 2025 20:00:00 GMT", ""),
            "left alone for 12h",
            1,
        ),
        (
            |_, target| acknowledgement("200 OK", &target.replace('&', " ")),
            "says: /api?securityToken=(token)",
            1,
        ),
        (
            |_, _| acknowledgement("400 Bad", "The range is too long"),
            "says: The range is too long",
            1,
        ),
        (
            |_, target| reply("401 No", target),
            "is the token right?",
            1,
        ),
        (
            |_, target| reply(&format!("302 Found\r\nLocation: {target}"), target),
            "answered 302",
            1,
        ),
        (
            |_, target| reply("503 Busy", target),
            "gave up after 5 attempts",
            5,
        ),
        (
            |_, _| reply("429 Slow\r\nRetry-After: 86400", ""),
            "left alone for",
            1,
        ),
        (|_, _| String::new(), "the request to ENTSO-E failed", 5),
    ];
    for (answer, cause, requests) in cases {
        let rig = Rig::new(Entsoe, answer);
        let said = rig.fetch("2024-01-01", "2024-01-01").err().unwrap() + &rig.notes.borrow();
        assert!(said.contains(cause) && !said.contains("0a1b"), "{said}");
        assert!(
            rig.server.requests().len() == requests && rig.server.requests()[0].contains(TOKEN),
            "{said}"
        );
    }
}

#[test]
fn a_token_never_leaves_the_machine_in_the_clear() {
    let mut rig = Rig::new(Entsoe, |_, _| String::new());
    rig.subscription.url = Some("http://prices.invalid".into());
    assert!(
        Fetcher::new(&rig.subscription, rig.cache.path())
            .err()
            .unwrap()
            .to_string()
            .contains("only over https")
    );
}

#[test]
fn another_unit_is_refused_and_a_damaged_cache_is_fetched_afresh() {
    let rig = Rig::new(Awattar, |number, target| {
        awattar(
            asked_hours(target),
            if number == 1 { "CHF/MWh" } else { "Eur/MWh" },
        )
    });
    rig.fetch("2024-01-01", "2024-01-01").unwrap();
    assert!(
        rig.fetch("2024-01-02", "2024-01-02")
            .err()
            .unwrap()
            .contains("never mixed")
    );
    std::fs::write(rig.fetcher().cache_file(), "start,end,pri").unwrap();
    let fetched = rig.fetch("2024-01-01", "2024-01-01").unwrap();
    assert_eq!((fetched.count(), fetched.requests), (24, 1));
}

#[test]
fn tomorrow_is_asked_for_only_once_it_may_be_out() {
    let rig = Rig::new(EnergyCharts, |_, target| energy_charts(target, |_| 7));
    let counts = [0, 2, 1, 1].map(|hours| {
        rig.clock.sleep(Duration::HOUR * hours);
        let fetched = rig.fetcher().fetch_current(&|_| {}).unwrap();
        (fetched.count() / 24, fetched.requests)
    });
    assert_eq!(counts, [(9, 1), (9, 0), (10, 1), (10, 0)]);
}
