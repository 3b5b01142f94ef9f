//! `ebbtide doctor` on a controller and on a node.

use serde_json::Value;

use crate::support::{Lab, NODES};

/// Those of one topic, each like `fault: TEXT; REMEDY`.
fn findings(lab: &Lab, options: &str, topic: &str) -> String {
    let output = lab
        .run(&format!("ebbtide doctor --json {options} 2>/dev/null"))
        .1;
    let all: Value = serde_json::from_str(&output).unwrap();
    let own = all["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|own| own["topic"] == topic);
    let line = |own: &Value| {
        let [verdict, text, remedy] =
            ["verdict", "text", "remedy"].map(|key| own[key].as_str().unwrap_or_default());
        format!("{verdict}: {text}; {remedy}\n")
    };
    own.map(line).collect()
}

#[track_caller]
fn expect(lab: &Lab, options: &str, topic: &str, verdict: &str, part: &str) {
    let found = findings(lab, options, topic);
    assert!(
        found
            .lines()
            .any(|own| own.starts_with(verdict) && own.contains(part)),
        "{found}"
    );
}

#[test]
fn a_sound_controller_passes_and_each_fault_comes_with_its_remedy() {
    let mut lab = Lab::up(NODES);
    lab.sh("ebbtide doctor");
    expect(&lab, "", "clocks", "ok", "");
    expect(&lab, "", "prices", "warning", "set prices or fetch");

    lab.write("prices.csv", &crate::support::dear_until(1_700_000_100));
    lab.write("cluster.toml", &format!("{NODES}[controller]\nprices = 'prices.csv'\n[power]\non_command = './on'\noff_command = 'true'"));
    expect(&lab, "", "file", "warning", "scontrol reconfigure");
    expect(&lab, "", "programs", "fault", "./on cannot be run");
    lab.sh("scontrol reconfigure; scontrol drain n2 fan; chmod 755 state/controller");
    expect(&lab, "", "prices", "fault", "ran out at 2023-11");
    expect(&lab, "", "nodes", "warning", "NodeName=n2 State=RESUME");
    expect(&lab, "", "rights", "fault", "chmod 700");
    lab.kill_up();
    lab.refuses("ebbtide doctor", "no controller answers");
}

#[test]
fn a_node_with_a_wrong_clock_and_missing_gpus_is_told_so() {
    let mut lab = Lab::new();
    let address = lab.start_controller(
        "name = 'lab'\n[[nodes]]\nnames = 'here'\nresources = { cpu = 1, gpu = 16 }",
    );
    lab.make_shifted_clock();
    lab.write("offset", "600");
    lab.start("agent", &format!("env LD_PRELOAD=$PWD/clock.so ebbtide agent --state here --name here --controller {address} --token $(ebbtide token)"));
    lab.wait_for("ebbtide doctor 2>&1 | grep -c '^fault *clocks *here'", "1");
    expect(&lab, "--state here", "hardware", "fault", "GPU");
    expect(&lab, "--state here", "ids", "ok", "");
    lab.refuses(
        "LD_PRELOAD=$PWD/clock.so ebbtide doctor --state here",
        "differs from this machine's by -",
    );
    lab.signal("controller", "TERM");
    expect(
        &lab,
        "--state here",
        "agent",
        "fault",
        "does not reach the controller",
    );
}
