//! `import`, `completions` and `manual`.

use crate::support::Sandbox;

#[test]
fn an_imported_cluster_is_read_as_a_cluster_file_and_the_rest_is_listed() {
    let sandbox = Sandbox::new();
    sandbox.write("slurm.conf", "ClusterName=hpc\nMpiDefault=none\nNodeName=n[1-4] CPUs=8 Gres=gpu:a100:2\nPartitionName=all Nodes=ALL");
    let output = sandbox.run("import slurm.conf --out cluster.toml");
    assert_eq!(output.stderr, "left out: MpiDefault=none\n");
    let facts = sandbox.json("inspect cluster.toml");
    assert_eq!(
        [&facts["nodes"], &facts["cores"], &facts["gpus"]].map(|count| count.as_f64()),
        [4.0, 32.0, 8.0].map(Some)
    );
}

#[test]
#[cfg(target_os = "linux")]
fn every_command_has_a_manual_page_and_completions() {
    let sandbox = Sandbox::new();
    sandbox.succeed("manual man1");
    assert!(
        sandbox
            .read("man1/ebbtide-replay.1")
            .contains("max\\-delay")
    );
    sandbox.write("completions.sh", sandbox.run("completions bash").stdout);
    for name in ebbtide_protocol::COMMANDS {
        assert!(
            sandbox
                .read(&format!("man1/{name}.1"))
                .contains(".SH OPTIONS"),
            "{name}"
        );
    }
    let complete = "source $0; COMP_WORDS=(sbatch --pause); COMP_CWORD=1; _sbatch sbatch --pause sbatch; echo $COMPREPLY";
    let offered = std::process::Command::new("bash")
        .args(["-c", complete])
        .arg(sandbox.path("completions.sh"))
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&offered.stdout), "--pause-cost\n");
}
