"""Adds up the cases in JUnit reports, prints CI's last line, and gives its exit status.

usage: total.py REPORTS [FAILED_STEP ...]

REPORTS has a directory for each step. A step that failed, though none of its cases did, counts as one failure.
"""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    return "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"


def main(reports: str, *failed_steps: str) -> int:
    total = Counter[str]()
    for step in Path(reports).iterdir():
        cases = (case for report in step.rglob("*.xml") for case in ElementTree.parse(report).iter("testcase"))
        counts = Counter(map(outcome, cases))
        counts["failed"] = max(counts["failed"], int(step.name in failed_steps))
        total += counts
    if failed_steps:
        print("Failed steps:", ", ".join(failed_steps))
    skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
    print(f"{total['passed']} passed, {total['failed']} failed{skipped}")
    return int(total["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
