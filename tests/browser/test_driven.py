"""The pages of the work that the server drives."""

from playwright.sync_api import expect
from test_pages import HOSTILE, WAIT, follow, press, shows


def test_a_schedule_shows_its_times_and_runs_and_can_be_run_paused_and_removed(
    page, fleet, look
):
    fleet.add_workers("web1")
    follow(page, "Schedules")
    shows(page, "There is no schedule")
    add = ["schedule", "add", "--cron=30 2 29 2 *", "--tz=Europe/Berlin"]
    fleet.run(*add, "backup", "web*", "--", "echo", HOSTILE)
    fleet.run("schedule", "add", "--cron=* * * * * *", "probe", "db*", "-m", "ping")
    shows(page, "skipped")
    follow(page, "backup")
    press(page, "Run now")
    shows(page, "1 succeeded")
    follow(page, "Schedules")
    shows(page, "1 succeeded")
    look(page, "schedules")
    follow(page, "backup")
    look(page, "schedule")
    press(page, "Pause")
    shows(page, "paused")
    press(page, "Resume")
    page.get_by_text("Remove…").click()
    press(page, "Remove backup for good")
    expect(page.locator("h1")).to_have_text("Schedules")
    assert [it["name"] for it in fleet.json("schedule list")] == ["probe"]


def test_a_jobs_page_shows_its_graph_and_approves_its_rollout(page, fleet, look):
    fleet.add_workers("web1", "web2", "web3")
    build = fleet.fire("web1", WAIT, "--name=build")
    checks = [
        fleet.fire("web1", "true", f"--name={name}", f"--after={build}")
        for name in ("test", HOSTILE)
    ]
    rollout = ["--name=deploy", "--serial=1,100%", "--approval"]
    deploy = fleet.fire("all", "true", *rollout, *(f"--after={it}" for it in checks))
    fleet.fire("web1", "true", "--name=roll back", f"--after-failure={deploy}")

    page.goto(f"{fleet.url}/jobs/{build}")
    expect(page.locator("#graph a")).to_have_count(5)
    page.locator("#graph a", has_text="deploy").click()
    shows(page, f"it waits for {checks[0]} to succeed")
    (fleet.folder / "go").touch()
    shows(page, "it waits for an approval")
    look(page, "approval")
    press(page, "Pause")
    shows(page, "paused, by token:alice")
    press(page, "Approve")
    expect(page.locator("#facts")).to_contain_text("Approved")
    press(page, "Resume")
    shows(page, "3 succeeded")
    expect(page.locator("#graph a", has_text="roll back")).to_contain_text("skipped")
