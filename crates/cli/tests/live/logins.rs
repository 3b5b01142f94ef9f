//! A real `sshd`, whose PAM asks `ebbtide admit`.

use crate::support::{Lab, WAIT};

#[test]
#[ignore = "needs root and sshd"]
fn only_the_owner_of_a_job_can_log_in_and_the_login_ends_with_it() {
    let mut lab = Lab::isolated("true");
    let here = lab.path("").display().to_string();
    lab.sh("ebbtide link bin && cp -r /etc/pam.d pam.d && cp /etc/passwd passwd && mkdir -p /run/sshd
            echo \"guest:*:4321:4321::$PWD:/bin/sh\" >> passwd && mount --bind passwd /etc/passwd && mount --bind pam.d /etc/pam.d
            ssh-keygen -qN '' -t ed25519 -f host && ssh-keygen -qN '' -t ed25519 -f key");
    lab.write("pam.d/sshd", &format!(
        "account required pam_exec.so quiet stdout {here}bin/ebbtide admit --state {here}here\nauth required pam_permit.so\nsession required pam_permit.so\n"
    ));
    lab.write("sshd.conf", &format!(
        "ListenAddress 127.0.0.1\nHostKey {here}host\nAuthorizedKeysFile {here}key.pub\nStrictModes no\nUsePAM yes\nPidFile none\nKbdInteractiveAuthentication no\n"
    ));
    lab.start("sshd", "/usr/sbin/sshd -De -f sshd.conf");
    lab.wait_for("grep -c listening sshd.log", "1");
    let address = "127.0.0.1:7817";
    lab.write(
        "cluster.toml",
        "name = 'lab'\n[[nodes]]\nnames = 'here'\nresources = { cpu = 2, memory = '1GiB' }\n",
    );
    lab.start(
        "controller",
        &format!("ebbtide controller --cluster cluster.toml --listen {address}"),
    );
    lab.start(
        "agent",
        &format!(
            "ebbtide agent --state here --name here --controller {address} --token $(ebbtide token)"
        ),
    );
    lab.wait_for("sinfo -h -o %t", "idle");

    let ssh = "ssh -F none -i key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=info guest@127.0.0.1";
    let others = lab.submit(WAIT);
    let (status, refusal) = lab.run(&format!("{ssh} true"));
    assert!(
        status == 255 && refusal.contains("you have no running job on here"),
        "{refusal}"
    );

    // It has no step, so the node has heard nothing of it.
    lab.sh("setpriv --reuid=4321 --regid=4321 --clear-groups salloc -Q --no-shell --mem=100M");
    assert_eq!(
        lab.sh(&format!("{ssh} taskset -c 0-1023 nproc 2> /dev/null")),
        "1"
    );
    assert_ne!(
        lab.run(&format!(
            "{ssh} 'dd if=/dev/zero of=/dev/null bs=300M count=1'"
        ))
        .0,
        0
    );
    lab.start(
        "login",
        &format!("sh -c \"{ssh} 'touch in; sleep 600'; touch out\""),
    );
    lab.wait_for("ls in", "in");
    lab.sh(&format!("scancel {}", others + 1));
    lab.wait_for("ls out", "out");
    assert_eq!(lab.run(&format!("{ssh} true")).0, 255);
}
