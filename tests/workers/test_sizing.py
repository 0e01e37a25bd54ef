from loadplan_server.workers.sizing import FEW_WORKERS, MAX_BATCH_JOBS, Sizing


def after(sizing, tasks, took_s):
    for _ in range(tasks):
        sizing.note_task(took_s)
    return sizing.batch_size


def test_jobs_are_batched_only_while_tasks_are_very_quick():
    sizing = Sizing()
    assert sizing.batch_size == after(sizing, 100, 0.001) == 1
    assert after(sizing, 100, 0.00011) == 4
    assert after(sizing, 100, 0) == MAX_BATCH_JOBS
    assert after(sizing, 6, 60) == 1


def test_one_long_task_is_soon_forgotten():
    sizing = Sizing()
    after(sizing, 1, 3600)
    assert after(sizing, 30, 0.00001) > 20


def test_slow_work_widens_the_pool_and_quick_work_does_not():
    sizing = Sizing()
    sizing.begin_measuring(0)
    after(sizing, 30, 0.1)
    sizing.end_measuring(1, held_workers=2)
    assert sizing.width == FEW_WORKERS + 10
    sizing.begin_measuring(1)
    after(sizing, 30_000, 0.0001)
    sizing.end_measuring(2, held_workers=0)
    assert sizing.width == FEW_WORKERS
