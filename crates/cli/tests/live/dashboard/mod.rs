//! The dashboard, the metrics and the JSON API.

mod browser;
pub(crate) mod monitoring;

use std::io::{BufRead, BufReader, Write};

use serde_json::{Value, json};

use crate::support::{Lab, NODES, WAIT, unix_seconds};

struct Web {
    lab: Lab,
    address: String,
}

impl Web {
    fn up(settings: &str) -> Web {
        let mut lab = Lab::new();
        lab.write("cluster.toml", &format!("{NODES}{settings}"));
        // Once this controller has stopped, another test's would take the usual port and answer for it.
        lab.start_up_with("", "--http 127.0.0.1:0");
        Web {
            address: lab
                .sh("scontrol show config | grep Dashboard | cut -d ' ' -f 2- | tr -d ' ='"),
            lab,
        }
    }

    fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> (u16, String) {
        let agent: ureq::Agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .build()
            .into();
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.address));
        let request = headers.iter().fold(
            request.header("Content-Type", "application/json"),
            |request, &(name, value)| request.header(name, value),
        );
        let mut response = if body.is_empty() {
            agent.run(request.body(()).unwrap())
        } else {
            agent.run(request.body(body).unwrap())
        }
        .unwrap();
        (
            response.status().as_u16(),
            response.body_mut().read_to_string().unwrap(),
        )
    }

    #[track_caller]
    fn get(&self, path: &str) -> String {
        let (status, text) = self.send("GET", path, &[], "");
        assert_eq!(status, 200, "{text}");
        text
    }

    fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get(path)).unwrap()
    }

    fn bearer(&self, options: &str) -> String {
        format!(
            "Bearer {}",
            self.lab.sh(&format!("ebbtide token --api {options}"))
        )
    }
}

#[test]
fn a_token_submits_and_cancels_as_its_user_until_it_is_replaced() {
    let web = Web::up("");
    let bearer = web.bearer("");
    let token = [("Authorization", bearer.as_str())];
    let script = "#!/bin/sh\n#SBATCH -J api -n1\necho $1 $GREETING $SLURM_NTASKS > out; sleep 600";
    let job = json!({"script": script, "work_dir": web.lab.path(""), "options": ["-n2"], "arguments": ["a"], "environment": {"GREETING": "b"}, "request_id": 7});
    assert_eq!(
        web.send("POST", "/api/v1/jobs", &[], &job.to_string()).0,
        401
    );
    for _ in 0..2 {
        assert_eq!(
            web.send("POST", "/api/v1/jobs", &token, &job.to_string()),
            (201, r#"{"id":1,"warnings":[]}"#.into())
        );
    }
    web.lab.wait_for("cat out", "a b 2");
    let listed = web.json("/api/v1/jobs?name=api&state=running");
    assert_eq!(
        (&listed["jobs"][0]["user"], &listed["jobs"][0]["cpus"]),
        (&web.lab.sh("id -un").into(), &2.into())
    );
    assert!(
        !listed.to_string().contains("GREETING") && !web.get("/parts/jobs").contains("GREETING")
    );

    let faulty = |key: &str, value: Value| {
        let mut job = job.clone();
        job[key] = value;
        job["request_id"] = Value::Null;
        web.send("POST", "/api/v1/jobs", &token, &job.to_string()).0
    };
    let faults = [
        ("script", json!("echo")),
        ("work_dir", json!(".")),
        ("options", json!(["--bogus"])),
        ("options", json!(["-p", "no"])),
        ("nodes", json!(1)),
    ];
    assert_eq!(
        faults.map(|(key, value)| faulty(key, value)),
        [400, 400, 400, 422, 422]
    );
    assert_eq!(
        ["1", "99", "x"].map(|id| web
            .send("DELETE", &format!("/api/v1/jobs/{id}"), &token, "")
            .0),
        [204, 404, 400]
    );
    web.lab.wait_for_job(
        1,
        "State%9",
        &format!("CANCELLED by {}", web.lab.sh("id -u")),
    );
    assert_eq!(web.json("/api/v1/jobs/1")["jobs"][0]["state"], "CANCELLED");
    web.bearer("");
    assert_eq!(web.send("DELETE", "/api/v1/jobs/1", &token, "").0, 401);
}

#[test]
fn reading_needs_a_token_unless_it_comes_from_this_machine() {
    let web = Web::up("");
    let bearer = web.bearer("");
    for path in [
        "/metrics",
        "/parts/cluster",
        "/parts/jobs",
        "/api/v1/jobs",
        "/api/v1/cluster",
    ] {
        for foreign in [("Host", "elsewhere.test"), ("X-Forwarded-For", "192.0.2.1")] {
            let statuses = [&[foreign][..], &[foreign, ("Authorization", &bearer)]]
                .map(|headers| web.send("GET", path, headers, "").0);
            assert_eq!(statuses, [401, 200], "{path}");
        }
    }
    assert_eq!(
        web.send("GET", "/health", &[("Host", "elsewhere.test")], ""),
        (200, r#"{"status":"ok","role":"leader"}"#.into())
    );
}

#[test]
fn metrics_and_pages_follow_the_cluster() {
    let web = Web::up("[[queues]]\nname = 'a\"b'\ndefault = true");
    web.lab.submit(&format!("-c4 -G1 {WAIT}"));
    web.lab.sh("sbatch -H -a 1-250 --wrap true");
    let metrics = web.get("/metrics");
    let expected = [
        "jobs{state=\"pending\"} 250",
        "nodes{state=\"busy\"} 1",
        "power_watts 750",
        "energy_joules_total 0",
        "queue_allocated{queue=\"a\\\"b\",resource=\"gpu\"} 1",
    ];
    assert!(
        expected
            .iter()
            .all(|line| metrics.contains(&format!("\nebbtide_{line}.0\n"))),
        "{metrics}"
    );
    assert_eq!(web.json("/api/v1/cluster")["plan"][23]["running_cpus"], 4);
    let first = web.json("/api/v1/jobs?state=pending&limit=200");
    let rest = web.json(&format!(
        "/api/v1/jobs?state=pending&limit=200&from={}",
        first["next"]
    ));
    assert_eq!(
        (
            &rest["jobs"][0]["array"]["task"],
            rest["jobs"].as_array().unwrap().len(),
            &rest["next"]
        ),
        (&201.into(), 50, &Value::Null)
    );
}

#[test]
#[ignore = "needs root"]
fn a_token_is_no_good_for_another_users_job() {
    let web = Web::up("");
    let job = web.lab.submit("-H --wrap true");
    let bearer = web.bearer("--user nobody");
    let token = [("Authorization", bearer.as_str())];
    assert_eq!(
        web.send("DELETE", &format!("/api/v1/jobs/{job}"), &token, "")
            .0,
        403
    );
    web.send(
        "POST",
        "/api/v1/jobs",
        &token,
        &json!({"script": "#!/bin/sh\nid -un > out", "work_dir": web.lab.path("")}).to_string(),
    );
    web.lab.wait_for("cat out", "nobody");
}

#[test]
fn a_quarter_of_a_gpu_draws_the_same_on_the_dashboard_as_in_sacct() {
    let web = Web::up(
        "[[nodes]]\nnames = 'card'\nresources = { cpu = 1, gpu = 1 }\nwatts = { busy = 0, idle = 0, per_gpu = 400 }\n",
    );
    let watts = || web.json("/api/v1/cluster")["watts"].as_f64().unwrap();
    let at_rest = watts();
    let job = web.lab.submit("-w card --gres gpu:0.25 --wrap 'sleep 600'");
    web.lab.wait_for("squeue -h -o %T", "RUNNING");
    // The overview is up to a second old, and the job needs a run time.
    web.lab.sh("sleep 2");
    assert_eq!(watts(), at_rest + 100.0);

    web.lab.sh(&format!("scancel {job}"));
    web.lab
        .wait_for("sacct -nXP -o State | cut -c -9", "CANCELLED");
    let used = web.lab.sh("sacct -nXP -o ConsumedEnergyRaw,ElapsedRaw");
    let (joules, seconds) = used.split_once('|').unwrap();
    let [joules, seconds] = [joules, seconds].map(|figure| figure.parse::<f64>().unwrap());
    assert!((joules - 100.0 * seconds).abs() <= 100.0, "{used}");
}

#[test]
fn an_event_comes_by_the_api_and_the_page_shows_it_with_a_meters_watts() {
    let meter = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/kw", meter.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in meter.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            lines.take_while(|line| !line.is_empty()).for_each(drop);
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n12.5\n");
        }
    });
    let web = Web::up(&format!("[power]\nmeter_url = '{url}'"));
    let token = web.bearer("");
    let headers = [("Authorization", token.as_str())];
    let event = json!({"end": unix_seconds() + 600, "limit_kw": 10, "request_id": 7}).to_string();
    assert_eq!(web.send("POST", "/api/v1/events", &[], &event).0, 401);
    for _ in 0..2 {
        assert_eq!(web.send("POST", "/api/v1/events", &headers, &event).0, 201);
    }
    web.lab.wait_for(
        "ebbtide event show 1 | grep -c 'up to 2.5 kW over the limit'",
        "1",
    );
    assert_eq!(
        web.json("/api/v1/events")["events"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(web.json("/api/v1/cluster")["measured_watts"], 12_500.0);
    let page = web.get("/parts/cluster");
    assert!(
        page.contains("12.5 kW") && page.contains("Grid event 1"),
        "{page}"
    );
    assert_eq!(web.send("DELETE", "/api/v1/events/1", &headers, "").0, 204);
    assert_eq!(web.json("/api/v1/events/1")["state"], "cancelled");
}

#[test]
#[ignore = "needs root, curl and openssl"]
fn beyond_loopback_it_speaks_only_tls_and_needs_a_token() {
    let mut lab = Lab::isolated("true");
    lab.write("cluster.toml", NODES);
    let start = |lab: &mut Lab, options: &str| {
        lab.start(
            "controller",
            &format!("ebbtide controller --cluster cluster.toml --http 0.0.0.0:7818 {options}"),
        );
        lab.wait_for(
            "curl -s http://127.0.0.1:7818/health",
            "Use https:// at this address.",
        );
    };
    let status = |trusted: &str, options: &str| {
        format!(
            "curl -so /dev/null -w '%{{http_code}}' --cacert {trusted} {options} https://localhost:7818/metrics"
        )
    };
    start(&mut lab, "");
    assert_eq!(lab.sh(&status("state/dashboard.pem", "")), "401");
    assert_eq!(
        lab.sh(&status(
            "state/dashboard.pem",
            "-H \"Authorization: Bearer $(ebbtide token --api)\""
        )),
        "200"
    );
    assert_eq!(lab.sh("stat -c %a state/dashboard.key"), "600");
    lab.signal("controller", "TERM");

    lab.sh("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout own.key -out own.pem");
    lab.refuses("ebbtide controller --cluster cluster.toml --tls-certificate own.pem --tls-key state/dashboard.key", "own.pem is no certificate for");
    start(&mut lab, "--tls-certificate own.pem --tls-key own.key");
    assert_eq!(lab.sh(&status("own.pem", "")), "401");
}

#[test]
#[ignore = "needs EBBTIDE_TEST_CLIENTS"]
fn the_api_keeps_to_its_description() {
    // The scripts that are made up must not run.
    let web = Web::up(
        "[tariff]\nunit = 'EUR/MWh'\nprice = 120\n[[partitions]]\nname = 'all'\nnodes = 'n[1-3]'\ndefault = true",
    );
    web.lab.sh("sbatch -W --wrap true && scontrol drain n[1-3] test && sbatch -a 1-3 --wrap true && ebbtide event add --cut 10% --for 1h");
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
    let command = format!(
        "(schemathesis run {}/api/v1/openapi.yaml --header 'Authorization: {}' --checks {checks} \
         --seed 1 --max-examples 20 --phases examples,coverage,fuzzing --no-color && echo agreed)",
        web.address,
        web.bearer("")
    );
    let output = crate::clients::run_client(&web.lab, &[], &command);
    assert!(output.ends_with("agreed"), "{output}");
}
