"""Starting without masks, and the review."""

import shutil
import subprocess
import sys
import time
from statistics import median

import numpy as np

import noctule
from benchmarks.bench import table
from benchmarks.lesions import large_scan
from noctule.reviewing.actions import Action
from noctule.reviewing.session import Session
from noctule.scans.masks.files import read_mask
from noctule.validation.matching import Reference, tally

# This resolves when the page has drawn the result of a key.
TIME_A_KEY = """key => new Promise((done) => {
  const start = performance.now();
  new MutationObserver(() => document.body.ariaBusy === "false" && done(performance.now() - start))
    .observe(document.body, { attributes: true });
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
})"""


def reader(bench):
    """microbleeds from no masks. A reader, played from the true masks, decides on each proposal and
    adds nothing. Each round trains on the review before it. A scan is proposed by a model that has
    not seen its patient, and a place that the reader has judged needs no second decision."""
    truth, seen, confirmed = {}, {}, set()
    for row in bench.rows("microbleeds"):
        scan = noctule.read_scan(row["path"])
        inside = read_mask(row["mask"], scan).inside
        truth[row["path"].name] = Reference.of(inside, np.array(scan.spacing))
    data = bench.sheet(
        "unlabelled",
        [{n: row[n] for n in ("path", "patient")} for row in bench.rows("microbleeds")],
    )

    def play(number):
        name, source = f"reader-{number}", bench.work / f"reader-{number - 1}/reviewed"
        bench.run("train", name, source if number > 1 else data, unlabelled=number == 1)
        shutil.rmtree(bench.work / name / "reviewed", ignore_errors=True)
        session, curves = Session(bench.work / name), []
        thresholds = np.linspace(-2, 4, 1200)
        for case, each in enumerate(session.cases):
            reference = truth[each.case.source.path.name]
            points, scores = each.candidates["point"], each.candidates["score"]
            curves.append(tally(reference.match(points), scores, thresholds))
            found = _decide(session, case, reference, seen.setdefault(each.case.patient, []))
            confirmed.update((each.case.patient, lesion) for lesion in found)
        hits, false = np.sum(curves, axis=0) / [
            [sum(r.count for r in truth.values())],
            [len(truth)],
        ]
        at = [f"{hits[false <= rate].max():.0%}" for rate in (2, 8)]
        return [number, *at, sum(map(len, seen.values())), len(confirmed)]

    header = ["Round", "Found at 2 false candidates a scan", "At 8", "Decisions so far"]
    table([*header, "Lesions confirmed"], map(play, (1, 2)))


def _decide(session, case, reference, judged):
    """Review one scan, and return the true lesions among the new proposals."""

    def act(do, **more):
        session.act(case, Action(do=do, version=session.journals[case].version, **more))

    found = set()
    for number, lesion in enumerate(session.show(case)["lesions"], 1):
        if lesion["origin"] == "mask":  # the reader accepted it in the round before
            act("decide", lesion=number, decision="accepted")
        elif lesion["origin"] == "model":
            place = np.array(lesion["point"]) * reference.spacing
            if not any(np.linalg.norm(place - other) < 3 for other in judged):
                judged.append(place)
            (match,) = reference.match(np.array([lesion["point"]]))
            act("decide", lesion=number, decision="accepted" if match else "rejected")
            found.add(match)
    act("finish")
    return found - {0}


def review_speed(bench):
    """A scan of 364 x 448 x 48 in Chromium, as the first of 5,000, with the model of `lesions`."""
    from playwright.sync_api import sync_playwright

    out = bench.scratch / "review"
    noctule.predict(bench.work / "microbleeds", large_scan(bench), out)
    run, line = (out / "cases.jsonl").read_text().splitlines()
    copies = (line.replace('"id": "', f'"id": "{number}-') for number in range(5000))
    (out / "cases.jsonl").write_text("\n".join([run, *copies]))
    command = [sys.executable, "-m", "noctule", "review", out, "--no-browser"]
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            page.goto(server.stdout.readline())
            page.locator("body[aria-busy=false]").wait_for()
            row = [time.perf_counter() - started]
            page.evaluate(TIME_A_KEY, "l")
            for key in ("ArrowRight", "ArrowUp", "r"):
                row.append(median(page.evaluate(TIME_A_KEY, key) for _ in range(7)))
            server.kill()
    header = ["From the command to the first view, s", "Next candidate, ms", "Next slice, ms"]
    table([*header, "Saving and moving on, ms"], [row])


BENCHMARKS = [reader, review_speed]
