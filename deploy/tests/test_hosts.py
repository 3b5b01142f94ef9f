"""The packages under systemd and cgroups v2, set up by the manual's own commands. `.ci/full` runs this."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from machines import PATIENCE, booted

ROOT = Path(__file__).resolve().parents[2]
INSTALLING = (ROOT / "docs/guides/installing.md").read_text()
OPERATING = (ROOT / "docs/guides/operating.md").read_text()
# The manual's nodes are larger than these machines. Two harmless devices stand in for GPUs.
CLUSTER = """name = "lab"
[[nodes]]
names = "n1"
resources = { cpu = 2, memory = "600MiB", gpu = 2 }
gpu_devices = ["/dev/full", "/dev/random"]
"""
UNTIL_TOLD = "--wrap 'until [ -e go-$SLURM_JOB_ID ]; do date >> ticks-$SLURM_JOB_ID; sleep 0.5; done; exit 7'"
HOG = "head -c 200000000 /dev/zero | tail -n 1 > /dev/null"


def blocks(page, heading, language):
    section = re.split(r"^##+ ", page.split(f"# {heading}\n")[1], flags=re.MULTILINE)[0]
    return re.findall(f"^```{language}\n(.*?)^```", section, flags=re.MULTILINE | re.DOTALL)


def wait_for_job(head, job, fields, expected):
    head.wait_for(f"EBBTIDE_STATE=/var/lib/ebbtide sacct -nXPD -j {job} -o {fields} | xargs", expected)


def start(head, node, options=""):
    job = head.as_user(f"EBBTIDE_STATE=/var/lib/ebbtide sbatch --parsable {options} {UNTIL_TOLD}")
    node.wait_for(f"test -s ~user/ticks-{job} && echo begun", "begun")
    return job


def finish(head, node, job, runs="FAILED|7:0"):
    node.sh(f"touch ~user/go-{job}")
    wait_for_job(head, job, "State,ExitCode", runs)


def ticks(node, job):
    before = int(node.sh(f"wc -l < ~user/ticks-{job}"))
    time.sleep(3)
    return int(node.sh(f"wc -l < ~user/ticks-{job}")) - before


class TestInstalled:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls):
        with booted() as (head, node):
            for machine in (head, node):
                machine.sh(*blocks(INSTALLING, "Packages", "sh"))
            head.write("/etc/ebbtide/cluster.toml", *blocks(OPERATING, "The controller", "toml"))
            head.sh(*blocks(OPERATING, "The controller", "sh"))
            make_token, join = blocks(OPERATING, "The nodes", "sh")
            node.sh(f"token={head.sh(make_token)}\n{join}")
            head.wait_for("sinfo -h -n n1 -o %t", "idle")
            head.write("/etc/ebbtide/cluster.toml", CLUSTER)
            head.sh("systemctl reload ebbtide-controller")
            yield head, node

    @pytest.fixture(autouse=True)
    def leave_nothing_to_the_next_test(self, cluster):
        yield
        head, _ = cluster
        head.write("/etc/ebbtide/cluster.toml", CLUSTER)
        head.sh("if command -v scancel; then scancel -u user; fi")

    def test_a_user_runs_a_job_from_either_machine_and_the_journal_has_it(self, cluster):
        head, node = cluster
        for machine in cluster:
            assert machine.as_user("srun -Q sh -c 'echo $(id -un) $(cat /proc/sys/kernel/hostname)'") == "user n1"
        head.wait_for("journalctl -u ebbtide-controller | grep -c 'job 1 is COMPLETED'", "1")
        report = node.run("ebbtide doctor")[1]
        assert re.search("^ok +cgroups +it has cgroups for cpu, memory, devices, processes$", report, re.MULTILINE)

    def test_a_job_cannot_leave_its_cores(self, cluster):
        head, _ = cluster
        assert [head.as_user(f"srun -Q -c {cores} taskset -c 0,1 nproc") for cores in (1, 2)] == ["1", "2"]

    def test_a_job_that_goes_over_its_memory_ends_alone(self, cluster):
        head, node = cluster
        neighbour = start(head, node, "--mem 100M")
        for script in (HOG, f'srun sh -c "{HOG}"; true'):
            wait_for_job(head, head.as_user(f"sbatch --parsable --mem 50M --wrap '{script}'"), "State", "OUT_OF_MEMORY")
        head.as_user(f"srun --mem 400M sh -c '{HOG}'")
        finish(head, node, neighbour)

    def test_a_job_cannot_use_up_the_nodes_processes(self, cluster):
        head, node = cluster
        usual = node.sh("sysctl -n kernel.threads-max")
        node.sh("sysctl kernel.threads-max=600")
        count = "perl -e '$|=1; $n++ while defined($p = fork) && ($p || sleep 600); print $n; kill 9, 0'"
        output = head.as_user(f"srun -Q {count} 2>/dev/null || true")
        node.sh(f"sysctl kernel.threads-max={usual}")
        assert 290 <= int(output) < 300

    def test_a_job_opens_only_its_own_gpus(self, cluster):
        head, _ = cluster
        readable = "sh -c 'for name in full random zero; do head -c 1 /dev/$name > /dev/null && echo $name; done'"
        seen = [head.as_user(f"srun -Q -G {gpus} {readable} 2>/dev/null | xargs") for gpus in range(3)]
        assert seen == ["zero", "full zero", "full random zero"]

    def test_the_freezer_stops_a_job_during_a_grid_event(self, cluster):
        head, node = cluster
        job = start(head, node, "--pause-cost 0")
        head.sh("ebbtide event add --for 10m --limit-kw 0")
        events = f"/sys/fs/cgroup/system.slice/ebbtide-jobs.service/*-job-{job}.0/step-*/cgroup.events"
        node.wait_for(f"grep frozen {events}", "frozen 1")
        assert ticks(node, job) == 0
        head.sh("ebbtide event cancel 1")
        finish(head, node, job)

    def test_jobs_and_their_limits_outlast_restarts_and_an_upgrade(self, cluster):
        head, node = cluster
        job = start(head, node, "--mem 50M")
        for machine, line in [
            (node, "systemctl restart ebbtide-agent"),
            (node, "systemctl kill --kill-whom main -s KILL ebbtide-agent"),
            (node, "systemctl daemon-reexec"),
            (head, "dpkg --install ebbtide*.deb"),
            (node, "dpkg --install ebbtide*.deb"),
        ]:
            machine.sh(line)
            assert head.as_user("srun -Q --mem 50M echo ran") == "ran"
        assert ticks(node, job) > 0
        assert "memory" in head.as_user(f"! srun --jobid {job} --overlap sh -c '{HOG}'").lower()
        node.sh(f"touch ~user/go-{job}")
        wait_for_job(head, job, "State", "OUT_OF_MEMORY")
        node.wait_for(f"find /sys/fs/cgroup -name '*-job-{job}.*'", "")

    def test_a_fault_in_the_file_fails_a_reload_and_not_a_restart(self, cluster):
        head, _ = cluster
        head.write("/etc/ebbtide/cluster.toml", CLUSTER + "wats = 3")
        assert head.run("systemctl reload ebbtide-controller")[0] != 0
        head.sh("systemctl restart ebbtide-controller")
        assert head.as_user("srun -Q echo ran") == "ran"
        assert head.sh("systemctl show -P NRestarts ebbtide-controller") == "0"

    def test_steering_starts_as_its_own_user_and_says_that_slurm_is_missing(self, cluster):
        head, _ = cluster
        head.write("/etc/ebbtide/cluster.toml", CLUSTER + '[tariff]\nunit = "ct/kWh"\nprice = 30')
        head.sh("systemctl start ebbtide-steering")
        head.wait_for("ebbtide steer status 2>&1 | grep -c 'Slurm does not answer'", "1")
        assert head.sh("ps -o user= $(systemctl show -P MainPID ebbtide-steering)") == "ebbtide"
        head.sh("systemctl stop ebbtide-steering")

    def test_after_a_reboot_of_both_the_job_runs_again(self, cluster):
        head, node = cluster
        job = start(head, node)
        for machine in (node, head):
            boot = machine.sh("cat /proc/sys/kernel/random/boot_id")
            machine.run("systemctl reboot")
            machine.wait_for(f"grep -vc {boot} /proc/sys/kernel/random/boot_id", "1", PATIENCE)
            wait_for_job(head, job, "State", "NODE_FAIL RUNNING")
        node.sh(f"touch ~user/go-{job}")
        wait_for_job(head, job, "State", "NODE_FAIL FAILED")

    def test_the_controllers_machine_can_run_jobs_too(self, cluster):
        head, _ = cluster
        token = head.sh("ebbtide token")
        settings = f"EBBTIDE_CONTROLLER=head:7817\nEBBTIDE_TOKEN={token}\nEBBTIDE_STATE=/var/lib/ebbtide-agent\n"
        head.write("/etc/ebbtide/agent.env", settings)
        head.sh("systemctl start ebbtide-agent")
        head.wait_for("sinfo -h -n head -o %t", "idle")
        assert "ebbtide-jobs.service" in head.as_user("srun -Q -w head cat /proc/self/cgroup")

    def test_removal_stops_the_services_and_keeps_the_state(self, cluster):
        head, _ = cluster
        head.sh("apt-get purge -y ebbtide; test -s /var/lib/ebbtide/controller/state.db")
        assert head.run("pgrep ebbtide") == (1, "")


def test_a_cluster_of_the_first_release_moves_to_the_packages():
    manual = subprocess.check_output(["git", "show", "42e0466:docs/operating.md"], cwd=ROOT, text=True)
    with booted() as (head, node):
        for machine, heading, service in [(head, "The controller", "controller"), (node, "The nodes", "agent")]:
            machine.write("/usr/local/bin/ebbtide", Path(os.environ["EBBTIDE_TEST_RELEASE"]).read_bytes())
            machine.write(f"/etc/systemd/system/ebbtide-{service}.service", *blocks(manual, heading, "ini"))
        head.write("/etc/ebbtide/cluster.toml", CLUSTER)
        head.sh(*blocks(manual, "The controller", "sh"))
        make_token, join = blocks(manual, "The nodes", "sh")
        node.write("/etc/ebbtide/token", f"EBBTIDE_TOKEN={head.sh(make_token)}")
        node.sh(join)
        finish(head, node, start(head, node))
        running = start(head, node, "-c 2")
        waiting = head.as_user("EBBTIDE_STATE=/var/lib/ebbtide sbatch --parsable --wrap true")

        [move] = blocks(INSTALLING, "From your own service files to the packages", "sh")
        head.sh(move)
        assert ticks(node, running) > 0
        head.sh("scontrol drain n1 upgrade")
        finish(head, node, running)
        node.sh(move)
        head.sh("scontrol update NodeName=n1 State=RESUME")
        wait_for_job(head, f"1,{waiting}", "State", "FAILED COMPLETED")
        assert "ebbtide-jobs.service" in head.as_user("srun -Q cat /proc/self/cgroup")
