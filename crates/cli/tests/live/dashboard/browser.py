"""Usage: browser.py SCENE ADDRESS WIDTH"""

import os
import re
import shutil
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=document.body.remove()>"
scene, address, width = sys.argv[1:]
expect.set_options(timeout=30_000)


def sh(line):
    return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout.strip()


def row(page, job):
    return page.locator(".jobs tr").filter(has=page.locator(f'a[data-value="{job}"]'))


def fact(page, name):
    return page.locator(f'dt:text-is("{name}") + dd')


def press(page, label):
    page.get_by_role("button", name=label, exact=True).click()


def check_width(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= int(width)


def ended(page):
    sh("sbatch -W -J train-small --wrap 'sleep 1; exit 3'; sbatch -W -J evaluate --wrap true")
    sh(f"sbatch -W -J '{MARKUP}' --wrap true")
    page.goto(address)
    expect(page.locator(".tiles")).to_contain_text("120.00 EUR")
    expect(page.locator(".uplot").first).to_be_visible()
    press(page, "Include ended jobs")
    expect(row(page, 3)).to_contain_text(MARKUP)
    check_width(page)
    for field, text, job in [("part of a name", "small", 1), ("id", "2", 2)]:
        page.get_by_label(field, exact=True).fill(text)
        expect(page.locator(".jobs a")).to_have_text([str(job)])
        page.get_by_label(field, exact=True).fill("")
    page.get_by_label("state").select_option("failed")
    expect(page.locator(".jobs a")).to_have_text(["1"])
    row(page, 1).get_by_role("link").click()
    expect(page).to_have_url(f"{address}/?state=failed&job=1")
    page.reload()
    expect(fact(page, "Exit code")).to_have_text("3")
    expect(fact(page, "Ran for")).to_have_text(re.compile("00:0[1-9]$"))
    expect(fact(page, "Cost")).to_have_text(re.compile(r"^0\.\d+ EUR$"))
    for name in ["Submitted", "Started", "Ended", "CPU time", "Most memory", "Energy"]:
        expect(fact(page, name)).to_be_in_viewport()
    press(page, "Close")
    expect(page.get_by_label("state")).to_have_value("failed")


def waiting(page):
    sh("scontrol drain n2 'fan is loud' && scontrol drain n3 'new disk'")
    sh("sacctmgr -i add qos brief MaxJobsPerUser=1 && sacctmgr -i add account team")
    sh("sacctmgr -i add user $(id -un) account=team qos=normal,brief")
    later = datetime.now(UTC) + timedelta(weeks=3)
    reasons = [
        ("-A team --qos brief -c2", "n1"),
        (f"--begin {later:%F}T10:00", rf"set to begin later\. Expected to start from {later:%a %-d %b}( \d+)? 10:00"),
        ("-w n2", r"out of service: n2\. Expected to start when they are back"),
        ("-A team --qos brief", r"The site allows .*brief.*\. Expected to start around "),
        ("-c4", r"ahead of it\. Expected to start around "),
        ("-d afterok:1", r"waits for job 1\. Expected to start around "),
        ("-H", r"Held by its owner\. Expected to start when it is released"),
        ("-N2", r"out of service: n\[2-3\]"),
    ]
    for options, _ in reasons:
        sh(f"sbatch {options} --wrap 'sleep 600'")
    page.goto(address)
    for job, (_, reason) in enumerate(reasons, 1):
        expect(row(page, job).locator(".why")).to_have_text(re.compile(reason))
    expect(page.locator(".jobs")).not_to_contain_text("QOSMax")
    expect(page.locator(".reason")).to_have_text(["n2 draining: fan is loud", "n3 draining: new disk"])
    check_width(page)


def acting(page):
    sh("sbatch --begin now+1hour --wrap true")
    elsewhere = address.replace("127.0.0.1", "elsewhere.test")
    page.goto(f"{elsewhere}/?job=1")
    expect(page.locator("#sign-in")).to_be_visible()
    expect(page.locator("#job")).not_to_contain_text("pending")
    page.evaluate(f"window.isSameTab = true; location.hash = 'token={sh('ebbtide token --api')}'")
    press(page, "Hold")
    expect(page.locator("#job")).to_contain_text("Held by its owner")
    assert page.evaluate("window.isSameTab") and "token" not in page.url
    assert sh("squeue -h -o %r") == "JobHeldUser"
    press(page, "Release")
    expect(page.locator("#job")).to_contain_text("set to begin later")
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Cancel job")
    expect(page.locator("#job .state")).to_have_text("cancelled")


def paging(page):
    sh("sbatch -H -a 1-100000 --wrap true && for job in $(seq 120); do sbatch -H --wrap true; done")
    page.goto(address)
    expect(row(page, 1)).to_contain_text("100,000 pending")
    for label, count in [("Next", "101 to 121 of 121."), ("Previous", "1 to 100 of 121.")]:
        press(page, label)
        expect(page.locator("#count")).to_have_text(count)
    page.go_back()
    expect(page.locator(".jobs a")).to_have_count(21)
    page.goto(f"{address}/?job=1")
    page.get_by_role("link", name="List its tasks").click()
    press(page, "Last")
    expect(page.locator(".jobs a").last).to_have_text("1_100000")
    check_width(page)


def silence(page):
    sh("for job in $(seq 40); do sbatch -H --wrap true; done")
    page.goto(address)
    row(page, 20).scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 0
    banner = page.locator("#trouble")
    controller = int(Path("state/controller.pid").read_text())
    os.kill(controller, signal.SIGSTOP)
    try:
        expect(banner).to_contain_text("The controller does not answer, and may be frozen")
        expect(banner).to_be_in_viewport(ratio=1)
    finally:
        os.kill(controller, signal.SIGCONT)
    expect(banner).to_be_hidden()
    os.kill(int(Path("state/up.pid").read_text()), signal.SIGTERM)
    expect(banner).to_contain_text("The controller is stopped")
    expect(banner).to_be_in_viewport(ratio=1)


with sync_playwright() as playwright:
    browser = playwright.chromium.launch(
        executable_path=shutil.which(os.environ.get("CHROMIUM", "chromium")),
        args=["--disable-quic", "--host-resolver-rules=MAP elsewhere.test 127.0.0.1"],
    )
    page = browser.new_page(viewport={"width": int(width), "height": 740})
    errors = []
    page.on("pageerror", errors.append)
    globals()[scene](page)
    assert not errors, errors
    print("played")
