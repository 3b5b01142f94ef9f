//! `ebbtide prices fetch`, against a server on loopback.

#[path = "../../../feeds/src/tests/server.rs"]
mod server;

use server::{Server, energy_charts, reply};

use crate::support::Sandbox;

#[test]
fn fetched_prices_are_a_price_file_with_their_licence() {
    let sandbox = Sandbox::new();
    let server = Server::new(|_, target| energy_charts(target, |_| -7));
    let fetch = format!(
        "prices fetch --zone FR --from 2024-03-30 --to 2024-03-31 --cache . --url {}",
        server.url
    );
    assert!(
        sandbox
            .succeed(&format!("{fetch} --out prices.csv"))
            .stderr
            .contains("Licence: Test terms")
    );
    assert_eq!(
        (sandbox.succeed(&fetch).stdout, server.requests().len()),
        (sandbox.read("prices.csv"), 1)
    );
    let read = sandbox.json("inspect prices.csv");
    assert_eq!(
        (&read["values"], &read["mean"], &read["assumptions"]),
        (&47.into(), &(-7.0).into(), &serde_json::json!([]))
    );
}

#[test]
fn a_range_that_comes_short_is_written_but_fails() {
    let one_hour = r#"{"data": [{"start_timestamp": 1704063600000, "end_timestamp": 1704067200000, "marketprice": 5}]}"#;
    let sandbox = Sandbox::new();
    let server = Server::new(|_, _| reply("200 OK", one_hour));
    let output = sandbox.run(&format!(
        "prices fetch --source awattar --zone AT --from 2024-01-01 --to 2024-01-01 --cache . --url {}",
        server.url
    ));
    assert!(
        output.code == Some(1)
            && output
                .stderr
                .contains("no prices from 2024-01-01T00:00:00Z"),
        "{}",
        output.stderr
    );
    assert!(
        output
            .stdout
            .ends_with("2023-12-31T23:00:00Z,2024-01-01T00:00:00Z,5\n")
    );
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn recorded_replies_come_out_as_they_were_sent() {
    for (source, file, first, last) in [
        (
            "energy-charts",
            "energy-charts-api.json",
            "2024-12-10",
            "2024-12-11",
        ),
        (
            "awattar",
            "awattar-AT-2024-06-15.json",
            "2024-06-15",
            "2024-06-15",
        ),
        (
            "entsoe",
            "entsoe-a44-BE_60M_15M_mix.xml",
            "2024-10-06",
            "2024-10-08",
        ),
        (
            "entsoe",
            "entsoe-a44-DE_60M_15M_overlap.xml",
            "2024-10-06",
            "2024-10-07",
        ),
        ("entsoe", "entsoe-a44-FR.xml", "2023-05-07", "2023-05-08"),
    ] {
        let recorded = std::fs::read_to_string(format!(
            "{}/prices/{file}",
            std::env::var("EBBTIDE_TEST_DATA").unwrap()
        ))
        .unwrap();
        let sandbox = Sandbox::new();
        let server = Server::new(move |_, _| reply("200 OK", &recorded));
        sandbox.write("token", "abc");
        sandbox.succeed(&format!(
            "prices fetch --source {source} --zone AT --from {first} --to {last} --token-file token --cache . --out out.csv --url {}",
            server.url
        ));
        let written = sandbox.json("inspect out.csv");
        let sent = sandbox.json(&format!("inspect $DATA/prices/{file}"));
        ["values", "first", "last", "mean", "unit", "gaps"]
            .iter()
            .for_each(|key| assert_eq!(written[key], sent[key], "{key} of {file}"));
    }
}
