"""One look at a run serves all its requests."""

import shutil
from collections import Counter
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

import fu_flower
from fu_flower.requests.request import Part, Request, Target
from fu_flower.requests.versions import DataVersion
from fu_flower.store.reach import Reach, Tally
from fu_flower.store.records import RunRecord


def request_at(number, holders):
    tag = f"tag{number}"
    return Request(
        id=str(number),
        received="",
        method="retrain",
        tag=tag,
        targets=[Target(client=client, scope="group", ids=(tag,)) for client in holders],
        parts=[Part(version=DataVersion(client, tag, is_part=True)) for client in holders],
    )


@given(st.lists(st.sets(st.sampled_from("abc"), min_size=1), min_size=1, max_size=9), st.randoms())
def test_all_requests_at_once_reach_what_each_erases(holders, draw):
    requests = [request_at(n, sorted(clients)) for n, clients in enumerate(holders, 1)]
    record = RunRecord.model_construct(requests=requests)
    tags = ["", *(request.tag for request in requests)]
    versions = [DataVersion(c, tag, part) for c in "abcd" for tag in tags for part in (False, True)]
    reach, tally = Reach(record), Tally()
    for version in versions:
        tally.add(reach.of([version]))
    for request in requests:
        erased = record.erased_by(request).among(versions)
        assert sorted(v for v in versions if reach.includes(reach.of([v]), request)) == erased
        assert tally.count(reach.bits([request])) == len(erased)
    some = draw.sample(requests, draw.randint(1, len(requests)))
    by_any = {version for request in some for version in record.erased_by(request).among(versions)}
    assert set(record.erased_by(*some).among(versions)) == by_any
    assert {version for version in versions if Reach(record, some).of([version])} == by_any


def test_no_file_is_read_more_often_for_more_requests(run, tmp_path, monkeypatch):
    def most_reads(command, folder):
        reads, real = Counter(), Path.open

        def counting(path, *arguments, **options):
            reads[path] += path.is_relative_to(folder)
            return real(path, *arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "open", counting)
            command(folder)
        return max(reads.values())

    counts = []
    for number in range(5):
        fu_flower.forget(run, groups=f"Jane-Roe-{number:03d}")
        if number in (1, 4):
            copy = shutil.copytree(run, tmp_path / f"copy-{number}")
            counts.append([most_reads(c, copy) for c in (fu_flower.status, fu_flower.purge)])
    assert counts[0] == counts[1]
