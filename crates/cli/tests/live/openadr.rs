//! `ebbtide openadr` against the real `openleadr-vtn`. `EBBTIDE_TEST_VTN` names a directory with that
//! and with the programs of PostgreSQL 16 or later, which it needs.

use serde_json::{Value, json};

use crate::support::{Lab, NODES, REPOSITORY, WAIT, unix_seconds};

const FOLLOW: &str = "ebbtide openadr http://127.0.0.1:3000 --program peaks --client-id site --secret-file secret --interval 1s --levels 10%,50%";

fn call(lab: &Lab, method: &str, path: &str, body: Option<&Value>) -> Value {
    lab.write("body", &body.map(Value::to_string).unwrap_or_default());
    serde_json::from_str(&lab.sh(&format!(
        "{REPOSITORY}/rigs/openadr.sh {method} {path} \"$(cat body)\""
    )))
    .unwrap()
}

/// Returns the new thing's id.
fn create(lab: &Lab, path: &str, body: &Value) -> String {
    call(lab, "POST", path, Some(body))["id"]
        .as_str()
        .unwrap()
        .into()
}

fn programs() -> String {
    std::env::var("EBBTIDE_TEST_VTN").expect("EBBTIDE_TEST_VTN is set")
}

/// Each start has another key, unless `is_keyed`.
fn start_server(lab: &mut Lab, is_keyed: bool) {
    let programs = programs();
    let key = format!("OAUTH_BASE64_SECRET=$({REPOSITORY}/rigs/openadr.sh secret)");
    let key = if is_keyed { &key } else { "" };
    lab.start("vtn", &format!("env DATABASE_URL=postgresql://ebbtide@127.0.0.1:15432/postgres OAUTH_TOKEN_URL=http://127.0.0.1:3000/auth/token {key} {programs}/openleadr-vtn"));
    lab.wait_for("curl -s --noproxy '*' 127.0.0.1:3000/health", "OK");
}

/// The server listens on every address, so it gets a network of its own. Returns the program's id.
fn utility() -> (Lab, String) {
    let programs = programs();
    let postgres = format!("env PATH={programs}:$PATH {REPOSITORY}/rigs/postgres.sh database");
    let mut lab = Lab::isolated(&format!("{postgres} stop"));
    lab.sh(&format!("ebbtide link bin; {postgres} start"));
    start_server(&mut lab, true);
    let scopes = ["read_targets", "read_ven_objects", "write_reports_ven"];
    let user = create(
        &lab,
        "users",
        &json!({"reference": "site", "scope": scopes}),
    );
    create(
        &lab,
        &format!("users/{user}"),
        &json!({"client_id": "site", "client_secret": "open sesame"}),
    );
    lab.write("secret", "open sesame\r\n");
    let program = create(&lab, "programs", &json!({"programName": "peaks"}));
    (lab, program)
}

fn event(program: &str, seconds: i64, kind: &str, value: Value) -> Value {
    let start = jiff::Timestamp::from_second(unix_seconds())
        .unwrap()
        .to_string();
    json!({
        "programID": program,
        "intervalPeriod": {"start": start, "duration": format!("PT{seconds}S")},
        "intervals": [{"id": 0, "payloads": [{"type": kind, "values": [value]}]}],
    })
}

fn record(lab: &Lab, id: u64) -> Value {
    serde_json::from_str(&lab.sh(&format!("ebbtide event show {id} --json"))).unwrap()
}

const STATES: &str = "ebbtide event list | awk 'NR > 1 { print $2 }' | xargs";
const REASONS: &str = "squeue -h -o %r | sort | uniq -c | xargs";

#[test]
#[ignore = "needs root, PostgreSQL and openleadr-vtn"]
fn the_servers_events_are_answered_changed_called_off_and_reported() {
    let (mut lab, program) = utility();
    lab.write(
        "cluster.toml",
        &format!("{NODES}draw = 'linear'\nwatts = {{ busy = 900, idle = 100 }}"),
    );
    lab.start_up("");
    lab.submit(&format!("-a 1-3 -c4 --pause-cost 0 {WAIT}"));
    lab.wait_for(REASONS, "3 None");
    let other = create(&lab, "programs", &json!({"programName": "another"}));
    create(&lab, "events", &event(&other, 600, "SIMPLE", 2.into()));
    create(&lab, "events", &event(&program, 600, "PRICE", 0.2.into()));
    lab.start("follow", FOLLOW);

    let mut cut = event(&program, 600, "SIMPLE", 2.into());
    let id = create(&lab, "events", &cut);
    lab.wait_for("squeue -h -o %r | grep -m1 PausedForGrid", "PausedForGrid");
    cut["intervals"][0]["payloads"][0]["values"][0] = 1.into();
    call(&lab, "PUT", &format!("events/{id}"), Some(&cut));
    lab.wait_for(STATES, "cancelled active");
    let [first, second] = [1, 2].map(|id| record(&lab, id));
    assert_eq!((&first["cut"], &second["cut"]), (&0.5.into(), &0.1.into()));
    assert_eq!(first["baseline_kw"], second["baseline_kw"]);
    assert_eq!(
        second["origin"],
        format!("OpenADR program \"peaks\", event {id}")
    );

    // Neither a restart nor a lost server ends it, or announces it again.
    lab.signal("follow", "KILL");
    lab.start("follow", FOLLOW);
    lab.sh("sleep 2");
    lab.signal("vtn", "KILL");
    lab.wait_for("grep -c 'the server does not answer' follow.log", "1");
    start_server(&mut lab, true);
    lab.wait_for("grep -c 'all is well again' follow.log", "1");
    assert_eq!(lab.sh(STATES), "cancelled active");
    call(&lab, "DELETE", &format!("events/{id}"), None);
    lab.wait_for(REASONS, "3 None");

    let mut limit = event(&program, 6, "IMPORT_CAPACITY_LIMIT", 1.5.into());
    limit["reportDescriptors"] = json!([{"payloadType": "DEMAND"}]);
    create(&lab, "events", &limit);
    lab.wait_for("grep -c 'event 3 is reported' follow.log", "1");
    lab.signal("follow", "KILL");
    lab.start("follow", FOLLOW);
    create(&lab, "events", &event(&program, 600, "SIMPLE", 1.into()));
    lab.wait_for(STATES, "cancelled cancelled over active");
    lab.sh("ebbtide event cancel 4; sleep 3");
    assert_eq!(lab.sh(STATES), "cancelled cancelled over cancelled");
    let reports = call(&lab, "GET", "reports", None);
    assert_eq!(reports.as_array().unwrap().len(), 1);
    let demand = &reports[0]["resources"][0]["intervals"][0]["payloads"][0];
    let record = record(&lab, 3);
    assert_eq!(record["met"], true);
    assert_eq!(
        demand,
        &json!({"type": "DEMAND", "values": [record["intervals"][0]["mean_kw"]]})
    );
    lab.sh("touch go");
}

#[test]
#[ignore = "needs root, PostgreSQL and openleadr-vtn"]
fn events_go_into_a_file_for_steering_and_faults_are_named() {
    let (mut lab, program) = utility();
    create(
        &lab,
        "events",
        &event(&program, 600, "IMPORT_CAPACITY_LIMIT", 800.into()),
    );
    create(&lab, "events", &event(&program, 600, "SIMPLE", 3.into()));
    lab.start("follow", &format!("{FOLLOW} --write events.csv"));
    lab.wait_for("cut -d, -f4- events.csv | xargs", "limit_kw,cut 800,");
    lab.sh("grep 'what cut level 3 asks for' follow.log");

    // Its token is worthless to a server with a new key.
    lab.signal("vtn", "KILL");
    start_server(&mut lab, false);
    lab.sh("rm events.csv");
    lab.wait_for("cut -d, -f4- events.csv | xargs", "limit_kw,cut 800,");

    let warning =
        |command: &str| lab.sh(&format!("timeout 3 {command} --write other.csv 2>&1; true"));
    assert!(
        warning(&FOLLOW.replace("peaks", "peeks"))
            .contains("no program \"peeks\" for this client, only [\"peaks\"]")
    );
    assert!(
        warning(&FOLLOW.replace("id site", "id other"))
            .contains("refuses the client's id or secret")
    );
    lab.refuses(
        &FOLLOW.replace("127.0.0.1", "127.0.0.2"),
        "must begin with https://",
    );
}
