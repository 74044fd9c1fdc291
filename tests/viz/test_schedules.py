from xml.etree import ElementTree

import pytest
from experimental.task_scheduling.support import box, drain, fill

from warploom import viz
from warploom.experimental import task_scheduling as ts


def picture_of(name):
    ring, out = box(name, "TmaAsync", stages=3), box("out")

    @ts.schedule
    def load():
        with ts.domain_loop(5):
            fill(ring)

    @ts.schedule
    def store():
        with ts.domain_loop(5) as loop:
            value = drain(ring)
            with loop.every(2, start=1):
                out.write(value=value)

    tasks = [
        ts.Task([ring], [out], 1, 1, schedule=store()),
        ts.Task([], [ring], 0, 1, schedule=load(), name=name),
    ]
    return viz.draw_schedule(ts.TaskManager(tasks, {out: [ring]}, verbose=False))


def words_of(picture):
    return [word.text for word in ElementTree.fromstring(picture.svg)[-1]]


def test_it_shows_resources_and_then_tasks_by_their_warps():
    assert words_of(picture_of("ring"))[:-2] == [
        "2 tasks on 2 warps",
        *("ring", "TmaAsync, 3 stages", "out", "from ring"),
        *("ring", "warp 0", "loop, 5 times", "ring.acquire()", "ring.write()", "ring.commit()"),
        *("store", "warp 1", "loop, 5 times", "ring.wait()", "ring.read()", "ring.release()"),
        *("iterations 1, 3, ...", "out.write()"),
    ]


def test_names_stay_text():
    name = "</text><script>alert('&amp;')</script>]]>\"é"
    picture = picture_of(f"{name}\0\ud800")
    assert f"{name}\ufffd\ufffd.wait()" in words_of(picture)
    assert "<script" not in picture.svg


def test_it_takes_a_manager():
    with pytest.raises(TypeError, match="takes a TaskManager"):
        viz.draw_schedule([])
