"""Every method of the store, on both databases."""

import time
from contextlib import closing

import pytest

from loadplan_machines.core.journal import Batch, Entry, decode_events
from loadplan_machines.core.records import Event
from loadplan_machines.core.tree import Run
from loadplan_machines.errors import ArchiveError, WrongState
from loadplan_server.store.store import FORMAT, RunFilter


def run(number, state="running", pipeline="p", id="", **fields):
    return Run(id or f"r{number}", pipeline, 1, number=number, state=state, **fields)


def entry(number, *seqs, root=0, changes=None, after=0):
    events = [
        Event("step", "p", f"r{number}", "", 1, "s", "pending", "running", "start", seq) for seq in seqs
    ]
    return Entry(number, root, seqs[-1] if seqs else after, events, changes)


def commit(store, entries=(), runs=(), records=None):
    store.commit(Batch(list(entries), list(runs), records or {}))


def seqs(store, after=0, root=0, limit=100):
    return [event.seq for events in store.events_after(after, root, limit) for event in decode_events(events)]


def numbers(store, before=0, limit=100, **wanted):
    return [found.number for found in store.summaries(RunFilter(**wanted), before, limit)]


def test_a_new_store_is_empty(store):
    assert (store.find_end(), store.live_run_ids(), store.records("token"), seqs(store)) == (0, [], {}, [])
    assert (store.record("a", "b"), store.history("r1"), store.summary("r1")) == (None, None, None)


def test_what_was_committed_is_there_when_the_store_is_opened_again(place):
    with closing(place.open()) as store:
        store.find_end()
        commit(store, [entry(1, 1, 2, changes=b"first")], [run(1)], {("token", "t"): b"x"})
    with closing(place.open()) as store:
        assert store.find_end() == 2
        commit(store, [entry(1, 3, changes=b"second")])
        assert store.history("r1") == [b"first", b"second"]
        assert (seqs(store), store.record("token", "t")) == ([1, 2, 3], b"x")


def test_a_newer_format_is_refused_and_left_alone(place):
    with closing(place.open()) as store:
        store.put("a", "b", b"c")
    place.set_format(FORMAT + 1)
    with pytest.raises(WrongState, match=f"format {FORMAT + 1}.*upgrade loadplan"):
        place.open()
    assert place.sql("select name from records") == [("b",)]


def test_a_commit_that_fails_leaves_nothing_and_the_next_one_works(store):
    commit(store, [entry(1, 1)], [run(1)])
    with pytest.raises(ArchiveError):
        commit(store, [entry(2, 2)], [run(2, id="r1")], {("a", "b"): b"c"})
    assert (store.find_end(), numbers(store), store.record("a", "b")) == (1, [1], None)
    commit(store, [entry(2, 2)], [run(2)])
    assert (seqs(store), numbers(store)) == ([1, 2], [2, 1])


def test_a_store_that_cannot_be_read_says_so(place, store):
    place.sql("drop table records")
    with pytest.raises(ArchiveError, match="cannot read the store"):
        store.records("token")


def test_records_are_written_replaced_and_deleted_by_kind(store):
    commit(store, records={("a", "x"): b"1", ("a", "y"): b"2", ("b", "x"): b"3"})
    commit(store, records={("a", "x"): b"4", ("a", "y"): None, ("a", "never"): None})
    store.put("b", "x", b"5")
    assert (store.records("a"), store.records("b"), store.record("a", "y")) == (
        {"x": b"4"},
        {"x": b"5"},
        None,
    )


@pytest.mark.parametrize("value", [b"", bytes(range(256)), b"\\x00", bytes(20 * 2**20)], ids=len)
def test_a_value_comes_back_as_the_same_bytes(store, value):
    store.put("a", "b", value)
    assert type(store.record("a", "b")) is bytes
    assert store.record("a", "b") == value


def test_names_stay_text_and_sort_by_their_bytes(store):
    names = ["", "B", "a", "a b", "a-b", "o'; drop table runs; --", "%s ? $1", "é", "\N{SNOWMAN}", "007", "7"]
    commit(store, records={("kind", name): name.encode() for name in names})
    assert list(store.records("kind").items()) == [(name, name.encode()) for name in sorted(names)]


def test_a_name_with_a_nul_is_not_taken_for_its_beginning(store):
    commit(store, [entry(1, 1)], [run(1)], {("request", "a"): b"plain", ("request", "a\0b"): b"odd"})
    assert (store.record("request", "a"), store.record("request", "a\0b")) == (b"plain", b"odd")
    assert store.summary("r1\0") is None


def test_only_old_records_of_the_kind_are_deleted(store):
    commit(store, records={("request", "old"): b"", ("token", "old"): b""})
    cutoff = time.time()
    store.put("request", "new", b"")
    store.delete_old_records("request", cutoff)
    assert (list(store.records("request")), list(store.records("token"))) == (["new"], ["old"])


def test_a_history_has_its_runs_changes_in_order(store):
    commit(store, [entry(1, 1, changes=b"a"), entry(2, 2, changes=b"other"), entry(1, 3)], [run(1), run(2)])
    commit(store, [entry(1, after=3, changes=b"b"), entry(1, after=3, changes=b"c")])
    assert store.find_end() == 3
    commit(store, [entry(1, after=3, changes=b"d")])
    assert (store.history("r1"), seqs(store)) == ([b"a", b"b", b"c", b"d"], [1, 2, 3])


def test_a_summary_is_the_runs_latest_record(store):
    commit(store, runs=[run(1)])
    commit(store, runs=[run(1, "failed", attempt=2, ended_at=1_800_000_000.123456)])
    found = store.summary("r1")
    assert (found.state, found.attempt, found.ended_at) == ("failed", 2, 1_800_000_000.123456)
    assert (numbers(store, states=["failed"]), numbers(store, states=["running"])) == ([1], [])


def test_live_runs_come_oldest_first(store):
    commit(
        store, runs=[run(10, "queued"), run(2, "suspended"), run(3, "failed"), run(9), run(1, "succeeded")]
    )
    assert store.live_run_ids() == ["r2", "r9", "r10"]


def test_ids_are_found_by_an_exact_prefix(store):
    ids = ["a-1", "a_1", "a1", "A1", "ab", "az", "b"]
    commit(store, runs=[run(number, id=id) for number, id in enumerate(ids, 1)])
    assert store.ids_starting("a", 10) == ["a-1", "a1", "a_1", "ab", "az"]
    assert (store.ids_starting("a_", 10), store.ids_starting("a", 2)) == (["a_1"], ["a-1", "a1"])
    assert store.ids_starting("%", 10) == []


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({}, [5, 4, 3, 2, 1]),
        ({"limit": 2}, [5, 4]),
        ({"limit": 2**31, "before": 4}, [3, 2, 1]),
        ({"pipeline": "q"}, [4, 2]),
        ({"states": ["failed", "running", "failed"], "limit": 3}, [5, 4, 3]),
        ({"states": ["failed"], "pipeline": "p"}, [5, 1]),
        ({"parent": "r1"}, [2]),
        ({"top_level": True}, [5, 4, 1]),
        ({"root": 1}, [3, 2]),
    ],
    ids=str,
)
def test_summaries_are_filtered_and_paged_newest_first(store, wanted, expected):
    children = [
        run(2, "succeeded", "q", parent_run="r1", root_number=1),
        run(3, parent_run="r2", root_number=1),
    ]
    commit(store, runs=[run(1, "failed"), *children, run(4, pipeline="q"), run(5, "failed")])
    assert numbers(store, **wanted) == expected


def test_events_are_read_from_any_point_for_all_runs_or_one_family(store):
    commit(store, [entry(1, 1, 2), entry(3, 3), entry(4, 4, 5, root=1), entry(0, 6), entry(1, 7)])
    assert seqs(store, 2) == [3, 4, 5, 6, 7]
    assert seqs(store, 4) == [4, 5, 6, 7]
    assert (seqs(store, 7), seqs(store, limit=2)) == ([], [1, 2, 3])
    assert (seqs(store, root=1), seqs(store, 2, root=1, limit=1)) == ([1, 2, 4, 5, 7], [4, 5])


def test_sequence_numbers_go_beyond_32_bits(store):
    commit(store, [entry(2**40, 2**40, changes=b"x")], [run(2**40)])
    assert (store.find_end(), seqs(store, 2**40 - 1), numbers(store)) == (2**40, [2**40], [2**40])


def test_a_family_is_old_only_when_all_of_it_is(store):
    def ended(number, at, root=0):
        return run(number, "succeeded", ended_at=at, root_number=root)

    families = [ended(1, 10), ended(2, 10, 1), ended(3, 10), ended(4, 99, 3), ended(5, 10)]
    commit(store, runs=[*families, run(6, root_number=5), run(7), ended(8, 99), ended(9, 10)])
    assert store.old_families(50, 0, 10) == [1, 9]
    assert (store.old_families(50, 1, 10), store.old_families(50, 0, 1)) == ([9], [1])
    assert store.family_members([1, 9]) == {1: "r1", 2: "r2", 9: "r9"}


def test_deleted_runs_are_gone_and_their_numbers_are_never_used_again(place):
    with closing(place.open()) as store:
        store.find_end()
        commit(store, [entry(1, 1, changes=b"x"), entry(2, 2, 3, changes=b"y")], [run(1), run(2)])
        store.delete_runs([2])
        assert (store.history("r2"), numbers(store), seqs(store), store.pruned_through) == (None, [1], [1], 3)
        store.delete_runs([1])
    with closing(place.open()) as store:
        assert (store.find_end(), store.pruned_through) == (3, 3)


def test_a_commit_of_many_rows_is_whole(store):
    commit(store, [entry(n, n, changes=bytes(200)) for n in range(1, 20_001)], map(run, range(1, 20_001)))
    assert (store.find_end(), len(store.live_run_ids())) == (20_000, 20_000)
