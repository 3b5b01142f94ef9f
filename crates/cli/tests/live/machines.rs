//! Separate daemons, as on separate machines.

use crate::support::Lab;

const ONE_NODE: &str = "name = 'lab'\n[[nodes]]\nnames = 'n1'\nresources = { cpu = 1 }\n";

#[test]
fn a_token_lets_one_machine_join_with_what_it_has() {
    let mut lab = Lab::new();
    let join = format!(
        "ebbtide agent --controller {} --token $(cat token)",
        lab.start_controller(ONE_NODE)
    );
    for (name, flags) in [("extra", ""), ("login", "--login")] {
        lab.sh("ebbtide token > token");
        lab.start(
            &format!("agent-{name}"),
            &format!("{join} --state {name} --name {name} {flags}"),
        );
        lab.wait_for(
            &format!("EBBTIDE_STATE={name} scontrol show node {name} | grep -o 'State=[A-Z_+]*'"),
            "State=IDLE",
        );
    }
    assert_eq!(
        lab.sh("sinfo -hN -o '%N %t'; EBBTIDE_STATE=login srun -Q printenv SLURMD_NODENAME"),
        "n1 unk*\nextra idle\nextra"
    );
    lab.refuses(
        &format!("{join} --state late --name late"),
        "the token has been used",
    );
    lab.refuses(
        &format!("ebbtide token > token; {join} --state thief --name extra"),
        "extra has already joined",
    );
    lab.refuses(
        &format!("ebbtide token | head -c 60 > token; {join} --state late"),
        "damaged or cut short",
    );
    lab.refuses("ebbtide agent --state late", "has not joined");

    // The machine is replaced, and the old one's certificate goes with it.
    lab.signal("agent-extra", "TERM");
    lab.sh("ebbtide token extra > token");
    lab.start("agent-new", &format!("{join} --state new --name extra"));
    lab.wait_for("sinfo -h -n extra -o %t", "idle");
    lab.refuses("ebbtide agent --state extra", "turned this agent away");
}

#[test]
fn an_agent_with_another_clusters_certificate_is_turned_away() {
    let mut ours = Lab::new();
    let mut theirs = Lab::up(ONE_NODE);
    let address = ours.start_controller(ONE_NODE);
    theirs.signal("up", "TERM");
    // It trusts this controller, so only the controller's own check is in its way.
    ours.start("agent-honest", &format!("ebbtide agent --state honest --login --name honest --controller {address} --token $(ebbtide token)"));
    ours.wait_for(
        "test -e honest/agent/membership.toml && echo joined",
        "joined",
    );
    let foreign = theirs.path("state/nodes/n1").display().to_string();
    let forge = format!(
        "sed '/^certificate/,/END CERT/!d' {foreign}/agent/membership.toml; echo '\"\"\"'; sed '/^certificate/,/^\"\"\"/d' honest/agent/membership.toml"
    );
    ours.sh(&format!(
        "({forge}) | sed s/honest/n1/ > forged && mv forged {foreign}/agent/membership.toml"
    ));
    ours.start("agent-foreign", &format!("ebbtide agent --state {foreign}"));
    ours.wait_for(
        "grep -m1 -o 'received fatal alert' agent-foreign.log",
        "received fatal alert",
    );
    assert_eq!(ours.sh("sinfo -h -o '%N %t'"), "n1 unk*");
}

#[test]
#[ignore = "needs root"]
fn neither_the_controllers_host_nor_a_node_with_a_login_is_switched_off() {
    let mut lab = Lab::new();
    let power = "boot = '0s'\n[power]\nidle_timeout = '1s'\noff_command = 'touch'\non_command = 'true'\nboot_timeout = '1s'";
    let address = lab.start_controller(&format!(
        "{}{power}",
        ONE_NODE.replace("'n1'", "'own,busy,idle'")
    ));
    lab.write("elsewhere.sh", "hostname $1 && mount -t tmpfs none /run && utmpdump -r < $1.utmp > /run/utmp && shift && exec \"$@\"");
    lab.write("busy.utmp", "[7] [00001] [ts/0] [someone ] [pts/0       ] [                    ] [0.0.0.0        ] [2026-01-01T00:00:00,000000+00:00]\n");
    lab.write("idle.utmp", "");
    for name in ["own", "busy", "idle"] {
        let prefix = if name == "own" {
            String::new()
        } else {
            format!("unshare --uts --mount sh elsewhere.sh {name}")
        };
        lab.start(&format!("agent-{name}"), &format!("{prefix} ebbtide agent --state {name}.d --name {name} --controller {address} --token $(ebbtide token)"));
    }
    lab.wait_for("sinfo -hN -o %t | xargs", "idle idle idle~");
    lab.sh(&format!(
        "sleep 2; test ! -e own -a ! -e busy -a -e idle && : > /proc/{}/root/run/utmp",
        lab.process_id("agent-busy")
    ));
    lab.wait_for("sinfo -hN -o %t | xargs", "idle idle~ idle~");

    lab.signal("agent-idle", "TERM");
    lab.submit("-x own -w idle --wrap true");
    lab.wait_for(
        "sinfo -hR -o '%N %E'; squeue -h -o %t",
        "idle it did not boot in time\nPD",
    );
}
